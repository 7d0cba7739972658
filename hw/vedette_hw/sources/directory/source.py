"""Read each file of a watched directory once, when it is complete."""

import heapq
import logging
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from vedette_hw.errors import InputError
from vedette_hw.files import read_recording
from vedette_hw.signal import Chunk, Fault, Gap, Item
from vedette_hw.source import SourceHealth, SourceOptions
from vedette_hw.sources.directory.bookmark import Bookmark, FileVersion, compute_content_checksum
from vedette_hw.sources.directory.crash_counter import CrashCounter
from vedette_hw.sources.directory.file_stitcher import FileStitcher

log = logging.getLogger(__name__)

POLL_S = 0.25
SETTLE_S = 1.0  # a file must be unchanged for this long before it is read
RETRY_DELAY_S = 10.0  # before the second attempt at a file, since a remote writer may have paused
MAX_PENDING_FILES = 10_000  # a larger backlog is listed in several scans, oldest first
_SCAN_INTERVAL_FACTOR = 20  # times the duration of a scan, which bounds its CPU load
_TEMPORARY_SUFFIXES = (".part", ".partial", ".tmp", ".crdownload", ".filepart", "~")


@dataclass(slots=True)
class _PendingFile:
    version: FileVersion
    unchanged_since_s: float
    is_last_attempt: bool = False


class DirectorySource:
    """Files that exist at the start are read too, unless the bookmark lists them."""

    can_wait = True

    def __init__(self, device: str, options: SourceOptions) -> None:
        self._device, self._options = device, options
        if not os.access(device, os.R_OK | os.X_OK):
            raise InputError(f"The directory {device} cannot be read: check its permissions.")
        self._bookmark = Bookmark(options.bookmark, Path(device), self._iter_files())
        self._crashes = CrashCounter(options.bookmark and options.bookmark.with_suffix(".reading"))
        self._stitcher = FileStitcher()
        self._pending: dict[FileVersion, _PendingFile] = {}
        self._current: tuple[_PendingFile, int, Iterator[Item]] | None = None  # with its checksum
        self._is_bookmark_modified = False
        self._outage_start_s: float | None = None
        self._next_scan_s = 0.0
        self._sample_count = self._reject_count = 0

    def read(self) -> list[Item]:
        if self._current:
            return self._read_next_item(*self._current)
        if self._is_bookmark_modified:
            self._is_bookmark_modified = False
            self._bookmark.save()
        if any(
            self._is_settled(file) and self._begin_file(file) for file in self._pending.values()
        ):
            return []
        time.sleep(POLL_S)
        return self._scan_directory()

    def close(self) -> list[Item]:
        self._bookmark.save()
        if self._current:
            self._crashes.end_attempt()
        return self._end_outage()

    def get_health(self) -> SourceHealth:
        state = "running" if self._outage_start_s is None else "unplugged"
        return SourceHealth(
            self._device, state, "folder", samples=self._sample_count, rejects=self._reject_count
        )

    def _iter_files(self) -> Iterator[FileVersion]:
        with os.scandir(self._device) as entries:
            for entry in entries:
                if entry.name.startswith((".", "~")) or entry.name.endswith(_TEMPORARY_SUFFIXES):
                    continue
                with suppress(FileNotFoundError):
                    if entry.is_file():
                        yield FileVersion.from_stat(entry.name, entry.stat())

    def _iter_changed_files(self) -> Iterator[FileVersion]:
        file_count = 0
        for version in self._iter_files():
            file_count += 1
            if not self._bookmark.is_unchanged(version):
                yield version
        if self._bookmark.needs_compaction(file_count):
            self._bookmark.compact(self._iter_files())

    def _scan_directory(self) -> list[Item]:
        if (now_s := time.monotonic()) < self._next_scan_s:
            return []
        try:
            versions = heapq.nsmallest(MAX_PENDING_FILES, self._iter_changed_files())
        except OSError as error:
            if self._outage_start_s is not None:
                return []
            self._pending.clear()  # so that the next scan ends the outage before any file is read
            self._outage_start_s = time.time()
            reason = f"{self._device} is gone ({error.strerror}): it is watched for its return."
            return [Fault(self._outage_start_s, "unplugged", reason)]
        if len(versions) < MAX_PENDING_FILES:
            self._next_scan_s = now_s + _SCAN_INTERVAL_FACTOR * (time.monotonic() - now_s)
        self._pending = {
            version: self._pending.get(version) or _PendingFile(version, now_s)
            for version in versions
        }
        return self._end_outage()

    def _end_outage(self) -> list[Item]:
        start_s, self._outage_start_s = self._outage_start_s, None
        return [] if start_s is None else [Gap(start_s, time.time(), "unplugged")]

    def _is_settled(self, file: _PendingFile) -> bool:
        delay_s = RETRY_DELAY_S if file.is_last_attempt else SETTLE_S
        if time.monotonic() - file.unchanged_since_s < delay_s:
            return False
        if not (is_on_disk := self._is_on_disk(file.version)):
            file.unchanged_since_s = time.monotonic()
        return is_on_disk

    def _is_on_disk(self, version: FileVersion) -> bool:
        try:
            stat = Path(self._device, version.name).stat()
        except OSError:
            return False
        return FileVersion.from_stat(version.name, stat) == version

    def _begin_file(self, file: _PendingFile) -> bool:
        """Start to read `file`, or skip it as read. Return False if it has to wait longer."""
        path = Path(self._device, file.version.name)
        checksum = compute_content_checksum(path)
        if self._bookmark.verify_content(file.version, checksum):
            log.debug("Skipping %r: only its metadata changed since it was read.", str(path))
            del self._pending[file.version]
            self._is_bookmark_modified = True
        elif _is_open_for_writing(path):
            file.unchanged_since_s = time.monotonic()
            return False
        else:
            log.debug("Reading %r (%d bytes).", str(path), file.version.size)
            self._current = file, checksum, self._iter_items(path, file)
        return True

    def _iter_items(self, path: Path, file: _PendingFile) -> Iterator[Item]:
        version = file.version
        if not self._crashes.begin_attempt(f"{version.name} {version.changed_ns, version.size}"):
            file.is_last_attempt = True
            raise InputError(f"{path} has crashed the box again and again: copy or save it anew.")
        yield from self._stitcher.stitch_file(lambda: read_recording(path, self._options))

    def _read_next_item(
        self, file: _PendingFile, checksum: int, items: Iterator[Item]
    ) -> list[Item]:
        faults: list[Item] = []
        try:
            if (item := next(items, None)) is not None:
                self._sample_count += len(item) if isinstance(item, Chunk) else 0
                file.is_last_attempt = True  # another would repeat the items already returned
                return [item]
        except InputError as error:
            faults = [Fault(time.time(), "file", str(error))]
        self._current = None
        self._crashes.end_attempt()
        if faults and not file.is_last_attempt:
            file.is_last_attempt = True
            return []
        self._reject_count += len(faults)
        del self._pending[file.version]
        # A file that failed because its card was removed is read again when the card returns.
        if not faults or self._is_on_disk(file.version):
            self._bookmark.add(file.version, checksum)
            self._is_bookmark_modified = True
        return faults


def _is_open_for_writing(path: Path) -> bool:
    """Search the file descriptors of all local processes that this user may inspect."""
    target = str(path.resolve())
    for descriptor_directory in Path("/proc").glob("[0-9]*/fd"):
        with suppress(OSError), os.scandir(descriptor_directory) as links:
            for link in links:
                with suppress(OSError):
                    # The link's mode reflects the flags with which the file was opened.
                    is_writable = link.stat(follow_symlinks=False).st_mode & 0o200
                    if is_writable and os.readlink(link.path) == target:  # noqa: PTH115
                        return True
    return False
