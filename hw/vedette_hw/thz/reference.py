"""Load reference traces, and attach them to shots."""

import lzma
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from vedette_hw.errors import InputError
from vedette_hw.files.hdf5 import SIGNATURE
from vedette_hw.files.isolated import read_isolated
from vedette_hw.files.streams import open_bytes
from vedette_hw.signal import Chunk
from vedette_hw.source import SourceOptions
from vedette_hw.thz.hdf5.parser import parse_shots
from vedette_hw.thz.shot import Curve, Shot
from vedette_hw.thz.text.parser import read_text_shots


def get_reference_path(options: SourceOptions) -> Path | None:
    items = options.tables.get("thz", {}).items()
    table = {key.lower().replace("-", "_"): value for key, value in items}
    return Path(table["reference_file"]) if table.get("reference_file") else None


def read_shots(path: Path) -> Iterator[Shot]:
    """Read a file that is known to be THz, in any of the formats."""
    try:
        with open_bytes(path) as file:
            is_hdf5 = file.read(len(SIGNATURE)) == SIGNATURE
        yield from read_isolated(parse_shots, path) if is_hdf5 else read_text_shots(path)
    except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
        raise InputError(f"{path} cannot be read ({error}): check the path.") from error


def load_reference(path: Path) -> Curve:
    """Return the reference trace in `path`. It is cached until the file changes."""
    try:
        status = path.stat()
    except OSError as error:
        raise InputError(
            f"The reference {path} cannot be read ({error.strerror}): check --reference."
        ) from error
    return _load_cached_reference(path, status.st_ctime_ns, status.st_size)


@lru_cache(maxsize=32)
def _load_cached_reference(path: Path, _changed_ns: int, _size: int) -> Curve:
    shot = next(read_shots(path), Shot())
    if trace := shot.reference or shot.sample:
        return trace
    raise InputError(f"The reference {path} is no time trace: give a shot of the empty beam.")


def attach_reference(shot: Shot, reference: Path | None, source_name: object) -> Shot:
    """Replace the shot's reference with that in `reference`, or else require its own."""
    if shot.sample and reference:
        facts = {key: fact for key, fact in shot.facts.items() if key != "reference_thickness_mm"}
        return replace(shot, reference=load_reference(reference), baseline=None, facts=facts)
    if shot.sample and not shot.reference:
        raise InputError(
            f"{source_name} has a THz trace but no reference: give --reference FILE, "
            "a shot of the empty beam."
        )
    return shot


def iter_shot_chunks(shots: Iterable[Shot], path: Path, options: SourceOptions) -> Iterator[Chunk]:
    """A shot's time is the file's modification time: times inside the files have no zone."""
    modified_s, reference = path.stat().st_mtime, get_reference_path(options)
    for shot in shots:
        yield attach_reference(shot, reference, path).to_chunk(modified_s, str(path))
