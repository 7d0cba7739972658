"""Group files into recordings: consecutive files of a sensor, and the elements of an array."""

import math
import operator
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from vedette_hw.errors import InputError
from vedette_hw.files.archive.file_set import FileSet
from vedette_hw.files.archive.listing import FileInfo, inspect_waveform
from vedette_hw.files.waveform.mseed_sidecar import get_sidecar_path
from vedette_hw.files.waveform.segments import Channel
from vedette_hw.inventory.elements import Pair, compute_offset_m, is_non_pressure_channel
from vedette_hw.inventory.metadata import ChannelMetadata
from vedette_hw.signal import Item
from vedette_hw.source import SourceOptions
from vedette_hw.timing.joiner import RATE_TOLERANCE

DEFAULT_MAX_GAP_S = 5.0  # between consecutive files
_MIN_POSIX_TIME_S = 1e8  # a smaller time is relative to the logger's start
_MAX_APERTURE_M = 20_000.0
_MAX_OPEN_GROUPS = 500  # concurrent recordings with which each file is compared


def read_recordings(
    paths: Sequence[str], options: SourceOptions
) -> Iterator[tuple[str, Iterator[Item]]]:
    """Yield the path of each recording's earliest file, as given, and the recording's items."""

    def raise_error(_path: str, error: InputError) -> None:
        raise error

    metadata = ChannelMetadata(options)
    file_infos = (inspect_waveform(path, options) for path in remove_sidecar_paths(paths))
    for files in find_recordings(file_infos, options, DEFAULT_MAX_GAP_S):
        yield files.path, map(metadata.apply_to, files.read_items(options, raise_error))


def remove_sidecar_paths(paths: Sequence[str]) -> list[str]:
    sidecars = {str(get_sidecar_path(Path(path))) for path in paths if Path(path).name}
    return [path for path in paths if str(Path(path)) not in sidecars]


def find_recordings(
    file_infos: Iterable[FileInfo], options: SourceOptions, max_gap_s: float
) -> list[FileSet]:
    """Return the recordings in the order that their earliest files have in `file_infos`."""
    files, interned = [], dict[tuple[Channel, ...], tuple[Channel, ...]]()
    for file in file_infos:
        file.channels = interned.setdefault(file.channels, file.channels)  # saves memory
        files.append(file)
    are_all_named = _assign_channel_names(files, options)
    joinable = [
        file for file in files if file.channels and (file.has_channel_names or are_all_named)
    ]
    groups = _group_files(joinable, max_gap_s)
    by_first = {group.files[0]: FileSet(tuple(group.files)) for group in groups}
    continuations = set(joinable) - by_first.keys()
    return [by_first.get(file) or FileSet((file,)) for file in files if file not in continuations]


class _Group:
    """The files of one recording, while they are being collected."""

    def __init__(self, first: FileInfo) -> None:
        self.files: list[FileInfo] = []
        self.last_s = -math.inf
        self._ends: dict[str, tuple[Channel, float]] = {}
        self.add(first)

    def add(self, later: FileInfo) -> None:
        self.files.append(later)
        self.last_s = max(self.last_s, later.last_s)
        for channel, end_s in zip(later.channels, later.ends_s, strict=True):
            self._ends[channel.name] = channel, end_s

    def accepts_file(self, later: FileInfo) -> bool:
        shared = [channel for channel in later.channels if channel.name in self._ends]
        middle_s = (later.start_s + later.last_s) / 2
        return (
            self._is_compatible(later)
            and (bool(shared) or later.start_s < self.last_s)
            and all(
                _is_continuation(*self._ends[channel.name], channel, middle_s) for channel in shared
            )
        )

    def _is_compatible(self, later: FileInfo) -> bool:
        last = self.files[-1]
        if last.is_table or later.is_table:
            return last.is_table == later.is_table and _is_next_table(last, later)
        channels = [channel for channel, _ in self._ends.values()]
        group_lat_lon, file_lat_lon = _find_lat_lon(channels), _find_lat_lon(later.channels)
        if (
            group_lat_lon
            and file_lat_lon
            and math.hypot(*compute_offset_m(group_lat_lon, file_lat_lon)) > _MAX_APERTURE_M
        ):
            return False
        return _has_pressure(channels) == _has_pressure(later.channels)


def _is_next_table(last: FileInfo, later: FileInfo) -> bool:
    """A header identifies no sensor, so a gap is allowed only between files of one logger."""
    if [channel.name for channel in last.channels] != [channel.name for channel in later.channels]:
        return False
    if later.start_s <= (last.start_s + last.last_s) / 2:  # e.g. short runs that each start at 0
        return False
    step_s = DEFAULT_MAX_GAP_S + 1 / last.channels[0].rate_hz
    is_same_logger = _strip_digits(last.path) == _strip_digits(later.path)
    allows_gap = is_same_logger and last.start_s > _MIN_POSIX_TIME_S
    return -step_s < later.start_s - last.last_s < (math.inf if allows_gap else step_s)


def _strip_digits(path: str) -> str:
    return path.translate(dict.fromkeys(b"0123456789"))


def _has_pressure(channels: Iterable[Channel]) -> bool:
    return not all(is_non_pressure_channel(channel.name) for channel in channels)


def _find_lat_lon(channels: Iterable[Channel]) -> Pair | None:
    return next(filter(None, (channel.element.lat_lon for channel in channels)), None)


def _is_continuation(old: Channel, old_end_s: float, new: Channel, middle_s: float) -> bool:
    """A file whose midpoint precedes the channel's end is a duplicate, not a continuation."""
    same_rate = math.isclose(old.rate_hz, new.rate_hz, rel_tol=RATE_TOLERANCE)
    return old_end_s < middle_s and same_rate and old.unit == new.unit


def _assign_channel_names(files: list[FileInfo], options: SourceOptions) -> bool:
    """Name unnamed channels from --channels or the geometry. Return False if neither fits."""
    unnamed = [file for file in files if not file.has_channel_names]
    stems = [Path(file.path).name.partition(".")[0] for file in unnamed]
    channel_counts = [len(file.channels) for file in unnamed]
    if len(unnamed) > 1 and len(options.channels or ()) == sum(channel_counts):
        names = iter(options.channels or ())
    elif (
        set(channel_counts) == {1}
        and not options.channels
        and all(map(ChannelMetadata(options).has_position, stems))
    ):
        names = iter(stems)
    else:
        return False
    for file in unnamed:
        file.channels = tuple(replace(channel, name=next(names)) for channel in file.channels)
    return True


def _group_files(files: list[FileInfo], max_gap_s: float) -> list[_Group]:
    groups: list[_Group] = []
    open_groups: list[_Group] = []
    for file in sorted(files, key=lambda file: file.start_s):
        max_step_s = max_gap_s if file.start_s > _MIN_POSIX_TIME_S else DEFAULT_MAX_GAP_S
        max_step_s += 1 / file.channels[0].rate_hz
        open_groups = [group for group in open_groups if group.last_s + max_step_s >= file.start_s]
        if candidates := [group for group in open_groups if group.accepts_file(file)]:
            best = max(
                candidates,
                key=lambda group: _score_path_similarity(group.files[-1].path, file.path),
            )
            best.add(file)
        else:
            groups.append(_Group(file))
            open_groups = [*open_groups[-_MAX_OPEN_GROUPS:], groups[-1]]
    return groups


def _score_path_similarity(first_path: str, second_path: str) -> tuple[bool, int]:
    """One sensor's file names differ only in their dates."""
    return len(first_path) == len(second_path), sum(
        map(operator.eq, first_path, second_path, strict=False)
    )
