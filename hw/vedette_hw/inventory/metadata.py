"""Assign positions to channels and convert their counts to pascals."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import override

import numpy as np

from vedette_hw.errors import InputError
from vedette_hw.inventory.elements import (
    PRESSURE_APPLICATION,
    Element,
    Pair,
    compute_positions_m,
    match_codes,
)
from vedette_hw.inventory.geometry import read_geometry
from vedette_hw.inventory.pressure_columns import is_auxiliary_column, select_pressure_columns
from vedette_hw.inventory.stationxml import InventoryEntry
from vedette_hw.signal import Chunk, Fault, Floats, Item, SignalSpec
from vedette_hw.source import LiveSource, SourceOptions, SourceWrapper
from vedette_hw.util.latch import Latch

log = logging.getLogger(__name__)

_MAX_PASCAL_STD = 50.0  # a larger standard deviation suggests counts
_MAX_LISTED_NAMES = 12


class ChannelMetadata:
    """Applies, in order of precedence: the settings, the geometry file, the source's own values."""

    def __init__(self, options: SourceOptions) -> None:
        self._options = options
        self._entries: dict[str, list[InventoryEntry]] = {}
        for entry in read_geometry(options.geometry) if options.geometry else ():
            self._entries.setdefault(entry.code, []).append(entry)
        self._cached: tuple[SignalSpec, SignalSpec, Floats | None] | None = None
        self._warnings = Latch()

    def has_position(self, channel: str) -> bool:
        return bool(match_codes(channel, [*self._entries, *(self._options.positions_m or ())]))

    def check_channels(self, channels: Sequence[str]) -> None:
        """Raise the `InputError` that `apply_to` would raise for the codes of these channels."""
        _match_channels(channels, self._entries, str(self._options.geometry))
        _match_channels(channels, self._options.positions_m or {}, "positions_m")

    def apply_to(self, item: Item) -> Item:
        if not isinstance(item, Chunk) or not len(item) or item.records:
            return item
        if self._cached is None or self._cached[0] != item.spec:
            self._cached = (item.spec, *self._resolve_spec(item))
        _, spec, divisors = self._cached
        if divisors is None:
            return Chunk(spec, item.samples, item.times_s)
        samples = item.samples
        if applied_counts_per_pa := item.spec.counts_per_pa:
            samples = samples * applied_counts_per_pa
            samples = np.where(abs(samples - np.rint(samples)) < 1e-6, np.rint(samples), samples)
        return Chunk(spec, samples / divisors, item.times_s)

    def _resolve_spec(self, first_chunk: Chunk) -> tuple[SignalSpec, Floats | None]:
        spec = first_chunk.spec
        epochs = _match_channels(spec.channels, self._entries, str(self._options.geometry))
        entries = [
            _select_epoch(channel_epochs, float(first_chunk.times_s[0])) if channel_epochs else None
            for channel_epochs in epochs
        ]
        spec = replace(spec, positions_m=self._resolve_positions_m(spec, entries))
        if spec.positions_m and not spec.application:
            spec = replace(spec, application=PRESSURE_APPLICATION)
        if spec.unit == "Pa" and not spec.counts_per_pa:
            return spec, None
        sensitivities = self._resolve_counts_per_pa(first_chunk, entries)
        elements = select_pressure_columns(spec)
        if any(sensitivities[column] for column in elements):
            # The other columns, such as a temperature, need no sensitivity.
            sensitivities = [
                value if column in elements else value or 1.0
                for column, value in enumerate(sensitivities)
            ]
        counts_per_pa = tuple(value for value in sensitivities if value)
        if len(counts_per_pa) == len(sensitivities):
            return replace(spec, unit="Pa", counts_per_pa=counts_per_pa), np.array(counts_per_pa)
        if counts_per_pa:
            missing = [
                name for name, value in zip(spec.channels, sensitivities, strict=True) if not value
            ]
            self._warn_once(
                f"Amplitudes stay in counts, as {_format_names(missing)} has no sensitivity."
            )
        return spec, None

    def _resolve_positions_m(
        self, spec: SignalSpec, entries: list[InventoryEntry | None]
    ) -> tuple[Pair | None, ...] | None:
        """Metres and degrees have no common origin, so they are never mixed."""
        configured = _match_channels(spec.channels, self._options.positions_m or {}, "positions_m")
        elements = [entry.element if entry else Element() for entry in entries]
        positions_m = compute_positions_m(
            [
                replace(element, position_m=position_m or element.position_m)
                for element, position_m in zip(elements, configured, strict=True)
            ]
        )
        if positions_m and (
            missing := [
                name
                for name, position in zip(spec.channels, positions_m, strict=True)
                if not position and not is_auxiliary_column(name)
            ]
        ):
            self._warn_once(f"No position is given for {_format_names(missing)}.")
        return positions_m or spec.positions_m

    def _resolve_counts_per_pa(
        self, first_chunk: Chunk, entries: list[InventoryEntry | None]
    ) -> list[float | None]:
        spec, setting = first_chunk.spec, self._options.pa_per_count
        configured = (
            _match_channels(spec.channels, setting, "pa_per_count")
            if isinstance(setting, Mapping)
            else [None if is_auxiliary_column(name) else setting for name in spec.channels]
        )
        is_counts = (
            spec.unit == "counts" or spec.counts_per_pa or is_probably_counts(first_chunk.samples)
        )
        sensitivities: list[float | None] = list(spec.counts_per_pa or [None] * len(entries))
        for column, (pa_per_count, entry) in enumerate(zip(configured, entries, strict=True)):
            if pa_per_count:
                sensitivities[column] = 1 / pa_per_count
            elif entry and entry.rejection_reason:
                self._warn_unused_sensitivity(entry.rejection_reason)
            elif entry and entry.element.counts_per_pa:
                if is_counts or not entry.is_response:
                    sensitivities[column] = entry.element.counts_per_pa
                else:
                    self._warn_unused_sensitivity("the samples do not look like counts")
        return sensitivities

    def _warn_unused_sensitivity(self, reason: str) -> None:
        self._warn_once(
            f"The sensitivity in {self._options.geometry} is not used, as {reason}: "
            "state pa_per_count to get pascals."
        )

    def _warn_once(self, message: str) -> None:
        if self._warnings.activate(message):
            log.warning("%s", message)


def is_probably_counts(samples: Floats) -> bool:
    values = samples[np.isfinite(samples)]
    return bool(
        len(values) and (np.all(values == np.rint(values)) or values.std() > _MAX_PASCAL_STD)
    )


def _match_channels[Value](
    channels: Sequence[str], by_code: Mapping[str, Value], source: str
) -> list[Value | None]:
    values: list[Value | None] = []
    for channel in channels:
        codes = match_codes(channel, by_code)
        if len(codes) > 1:
            raise InputError(
                f"In {source}, {_format_names(codes)} could each mean {channel}: give fuller codes."
            )
        values.append(by_code[codes[0]] if codes else None)
    if by_code and all(value is None for value in values):
        raise InputError(
            f"{source} is about {_format_names(by_code)}, but the channels are "
            f"{_format_names(channels)}: correct its codes, or name the channels with --channels."
        )
    return values


def _select_epoch(epochs: list[InventoryEntry], time_s: float) -> InventoryEntry:
    """Return the epoch that contains `time_s`, or else the nearest."""
    return min(epochs[::-1], key=lambda epoch: max(epoch.start_s - time_s, time_s - epoch.end_s, 0))


def _format_names(names: Collection[str]) -> str:
    more = f" and {len(names) - _MAX_LISTED_NAMES} more" if len(names) > _MAX_LISTED_NAMES else ""
    return ", ".join(list(names)[:_MAX_LISTED_NAMES]) + more


class MetadataSource(SourceWrapper):
    """Applies `metadata`. Chunks that it does not match pass unchanged, with one fault."""

    def __init__(self, source: LiveSource, metadata: ChannelMetadata) -> None:
        super().__init__(source)
        self._metadata = metadata
        self._mismatched_spec: SignalSpec | None = None

    @override
    def _transform_items(self, items: list[Item]) -> list[Item]:
        applied: list[Item] = []
        for item in items:
            if not isinstance(item, Chunk) or item.spec == self._mismatched_spec:
                applied.append(item)
                continue
            try:
                applied.append(self._metadata.apply_to(item))
            except InputError as error:
                self._mismatched_spec = item.spec
                applied += [Fault(float(item.times_s[0]), "geometry", str(error)), item]
        return applied
