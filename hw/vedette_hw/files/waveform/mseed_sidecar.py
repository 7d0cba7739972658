"""A JSON file beside a miniSEED file, with the channel names, unit, sensitivity and positions."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Final, Literal

import msgspec

from vedette_hw.errors import InputError
from vedette_hw.files.waveform.segments import Channel
from vedette_hw.inventory.elements import Element, Pair, is_valid_sensitivity
from vedette_hw.signal import SignalSpec
from vedette_hw.util.files import write_atomically
from vedette_hw.util.versioned import check_format

_FORMAT_VERSION: Final = 1


class _Column(msgspec.Struct):
    code: str
    name: str
    counts_per_pa: float | None
    position_m: Pair | None

    def __post_init__(self) -> None:
        if self.counts_per_pa and not is_valid_sensitivity(self.counts_per_pa):
            raise ValueError(f"counts_per_pa={self.counts_per_pa:g} is out of range")


class _Header(msgspec.Struct):
    format_version: int


class _Sidecar(msgspec.Struct):
    format_version: Literal[1]
    rate_hz: Annotated[float, msgspec.Meta(gt=0)]
    unit: str | None
    timing_error_s: float
    channels: list[_Column]


def get_sidecar_path(path: Path) -> Path:
    return path.with_name(f"{path.name.removesuffix('.gz').removesuffix('.xz')}.json")


def write_sidecar(
    path: Path, spec: SignalSpec, codes: Sequence[str], counts_per_pa: Sequence[float] | None
) -> None:
    unknown = [None] * len(codes)
    fields = zip(
        codes, spec.channels, counts_per_pa or unknown, spec.positions_m or unknown, strict=True
    )
    columns = [_Column(*values) for values in fields]
    timing_error_s = min(spec.timing_error_s, 1e9)  # JSON has no infinity
    sidecar = _Sidecar(_FORMAT_VERSION, spec.rate_hz, spec.unit, timing_error_s, columns)
    text = json.dumps(msgspec.to_builtins(sidecar, enc_hook=float), indent=1)
    with write_atomically(get_sidecar_path(path)) as temporary_path:
        temporary_path.write_text(text + "\n")


def read_sidecar(path: Path) -> dict[str, Channel]:
    """Return the channels by SEED code. Another program's JSON file of that name is ignored."""
    sidecar_path = get_sidecar_path(path)
    if not sidecar_path.is_file() or b'"format_version"' not in (data := sidecar_path.read_bytes()):
        return {}
    try:
        header = msgspec.json.decode(data, type=_Header)
        check_format(header.format_version, _FORMAT_VERSION, sidecar_path)
        sidecar = msgspec.json.decode(data, type=_Sidecar)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InputError(
            f"{sidecar_path} is damaged ({error}): remove it to read plain counts."
        ) from error
    return {
        column.code: Channel(
            column.name,
            sidecar.rate_hz,
            "counts" if column.counts_per_pa else sidecar.unit,
            Element(column.position_m, None, column.counts_per_pa),
            sidecar.timing_error_s,
            index,
        )
        for index, column in enumerate(sidecar.channels)
    }
