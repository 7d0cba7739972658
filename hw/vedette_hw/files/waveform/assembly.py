"""Make one recording from the segments of one or more waveform files."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from vedette_hw.errors import InputError
from vedette_hw.files.validation import check_time_and_rate
from vedette_hw.files.waveform.segments import Channel, Segment, align_segments
from vedette_hw.inventory.elements import (
    PRESSURE_APPLICATION,
    compute_positions_m,
    is_non_pressure_channel,
)
from vedette_hw.signal import Item, SignalSpec
from vedette_hw.source import Reader, SourceOptions
from vedette_hw.timing.joiner import RATE_TOLERANCE
from vedette_hw.timing.resample import MIN_WAVEFORM_RATE_HZ, ON_SAMPLE_TOLERANCE

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class WaveformFormat:
    """A format whose segments can be listed without decoding, so that files can be merged."""

    recognises: Callable[[bytes], bool]
    list_segments: Callable[[Path, SourceOptions], list[Segment]]
    has_channel_names: bool = True

    def create_reader(self) -> Reader:
        return Reader(self.recognises, self._read_items)

    def _read_items(self, path: Path, options: SourceOptions) -> Iterator[Item]:
        segments = self.list_segments(path, options)
        if options.channels and not self.has_channel_names:
            segments = rename_channels(str(path), segments, options.channels)
        return assemble_recording(str(path), segments)


def list_channel_names(segments: list[Segment]) -> list[str]:
    return list(dict.fromkeys(segment.channel.name for segment in segments))


def rename_channels(name: str, segments: list[Segment], names: Sequence[str]) -> list[Segment]:
    old_names = list_channel_names(segments)
    if old_names and not len(old_names) == len(names) == len(set(names)):
        raise InputError(
            f"{name} has {len(old_names)} channels but --channels names {len(set(names))}: "
            "give one name for each."
        )
    new_names = dict(zip(old_names, names, strict=False))
    return [
        replace(segment, channel=replace(segment.channel, name=new_names[segment.channel.name]))
        for segment in segments
    ]


def assemble_recording(name: str, segments: list[Segment]) -> Iterator[Item]:
    """Consume `segments`. The slowest selected channel sets the rate; `name` is for messages."""
    if not segments:
        return
    for segment in segments:
        rate_hz = segment.channel.rate_hz
        check_time_and_rate(name, segment.start_s, segment.last_s, rate_hz)
        if math.ulp(segment.last_s) * rate_hz > ON_SAMPLE_TOLERANCE:
            raise InputError(
                f"{name} states an impossible time or rate (times near {segment.last_s:g} s cannot "
                f"resolve {rate_hz:g} Hz): export it again."
            )
    stored_channels = list(dict.fromkeys(segment.channel for segment in segments))
    channels = _select_channels(name, stored_channels)
    names = [channel.name for channel in channels]
    segments[:] = [segment for segment in segments if segment.channel.name in names]
    stored_channels = [channel for channel in stored_channels if channel.name in names]
    is_pascals = all(
        channel.unit == "Pa" or channel.element.counts_per_pa for channel in stored_channels
    )
    units = {"Pa"} if is_pascals else {channel.unit for channel in stored_channels}
    scales = tuple(filter(None, (channel.element.counts_per_pa for channel in channels)))
    slowest_hz = min(channel.rate_hz for channel in channels)
    spec = SignalSpec(
        tuple(names),
        next(channel.rate_hz for channel in channels if _is_same_rate(channel.rate_hz, slowest_hz)),
        units.pop() if len(units) == 1 else None,
        PRESSURE_APPLICATION,
        compute_positions_m([channel.element for channel in channels]),
        max(channel.timing_error_s for channel in stored_channels),
        counts_per_pa=scales if is_pascals and len(scales) == len(channels) else None,
    )
    divisors = {
        channel: (is_pascals and channel.element.counts_per_pa) or 1.0
        for channel in stored_channels
    }
    yield from align_segments(name, spec, segments, divisors)


def _is_same_rate(first_hz: float, second_hz: float) -> bool:
    return math.isclose(first_hz, second_hz, rel_tol=RATE_TOLERANCE)


def _select_channels(name: str, stored_channels: list[Channel]) -> list[Channel]:
    """Select each site's fastest pressure channels, or the fastest channels if none is pressure."""
    by_name: dict[str, Channel] = {}
    for channel in stored_channels:
        if not _is_same_rate(by_name.setdefault(channel.name, channel).rate_hz, channel.rate_hz):
            raise InputError(f"{name}: the rate of {channel.name} changes; split the file there.")
    channels = list(by_name.values())
    if all(channel.name.count(".") == 3 and channel.column is None for channel in channels):
        channels.sort(key=lambda channel: channel.name)
    channels.sort(key=lambda channel: channel.column or 0)
    pressure = [channel for channel in channels if not is_non_pressure_channel(channel.name)]
    fastest_hz = max(channel.rate_hz for channel in pressure or channels)
    min_rate_hz = min(fastest_hz, MIN_WAVEFORM_RATE_HZ) if pressure else fastest_hz
    site_hz = {
        _get_site_code(channel): channel.rate_hz
        for channel in sorted(pressure, key=lambda channel: channel.rate_hz)
    }
    selected = [
        channel
        for channel in pressure or channels
        if channel.rate_hz
        > (1 - RATE_TOLERANCE) * max(min_rate_hz, site_hz.get(_get_site_code(channel), 0))
    ]
    if excluded := sorted(set(by_name) - {channel.name for channel in selected}):
        log.warning("%s: left out, as not pressure or too slow: %s.", name, ", ".join(excluded))
    return selected


def _get_site_code(channel: Channel) -> str:
    return channel.name.rpartition(".")[0] or channel.name
