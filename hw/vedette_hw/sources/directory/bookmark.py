"""Persistent record of the files of a watched directory that have been read.

A file is identified by its name, size and modification time, and by a checksum of its first and
last block. None of these changes with `chmod` or a remount, and their order does not matter, so a
swapped card is read whatever its times are. The checksum separates files of equal size from a
logger that has no clock. It is recomputed only when the inode number or change time differs.

`bookmark.json` holds the format version. `bookmark.files` is an append-only log of 16-byte records,
in which the last record of a key is the valid one.
"""

import hashlib
import logging
import os
import struct
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from vedette_hw.util.files import describe_storage_error, write_durably
from vedette_hw.util.latch import Latch
from vedette_hw.util.versioned import load_versioned

log = logging.getLogger(__name__)

BOOKMARK_FORMAT = 2
MAX_ABSENT_FILES = 100_000  # remembered after they leave the directory, since a card may return
COMPACTION_SLACK = 20_000  # records appended between two compactions, at least
_BLOCK_BYTES = 4096
_RECORD = struct.Struct("8s8s")  # key, entry
_ENTRY = struct.Struct("<II")  # inode checksum, content checksum
_MIGRATED = 0  # in place of a content checksum: format 1 stored none
_UNREADABLE = 1  # likewise: the file could not be opened


class FileVersion(NamedTuple):
    """The metadata of a file at one time. Versions sort by the time of arrival in the directory."""

    changed_ns: int
    size: int
    name: str
    modified_ns: int
    inode: int

    @classmethod
    def from_stat(cls, name: str, stat: os.stat_result) -> FileVersion:
        return cls(stat.st_ctime_ns, stat.st_size, name, stat.st_mtime_ns, stat.st_ino)

    @property
    def key(self) -> bytes:
        text = b"%d %d %b" % (self.size, self.modified_ns, os.fsencode(self.name))
        return hashlib.blake2b(text, digest_size=8).digest()

    @property
    def inode_checksum(self) -> int:
        return zlib.crc32(b"%d %d" % (self.inode, self.changed_ns))


class _Header(msgspec.Struct, omit_defaults=True):
    format: int
    # Format 1 only: all files of `directory` with a change time up to `changed_ns` were read.
    directory: str = msgspec.field(default="", name="folder")
    changed_ns: int = -1


def compute_content_checksum(path: Path) -> int:
    """Return the CRC-32 of the first and last block, or a marker if the file is unreadable."""
    try:
        with path.open("rb") as file:
            checksum = zlib.crc32(file.read(_BLOCK_BYTES))
            file.seek(max(0, file.seek(0, os.SEEK_END) - _BLOCK_BYTES))
            return max(zlib.crc32(file.read(_BLOCK_BYTES), checksum), _UNREADABLE + 1)
    except OSError:
        return _UNREADABLE


class Bookmark:
    """With `path` None, or while the disk is full, the record is kept in memory only.

    `files` lists `directory`, and is consumed only to migrate a bookmark of format 1.
    Raises `InputError` if a newer release wrote the bookmark.
    """

    def __init__(self, path: Path | None, directory: Path, files: Iterable[FileVersion]) -> None:
        self._path = path
        self._entries: dict[bytes, bytes] = {}  # least recently recorded first
        self._record_count = 0  # in the log, including unsaved and superseded records
        self._unsaved = bytearray()
        self._needs_rewrite = True
        self._write_failure = Latch()
        if path and (header := self._load(path)) and header.directory == str(directory.resolve()):
            for file in files:
                if file.changed_ns <= header.changed_ns:
                    is_readable = os.access(directory / file.name, os.R_OK)
                    self.add(file, _MIGRATED if is_readable else _UNREADABLE)
            self.save()

    def is_unchanged(self, file: FileVersion) -> bool:
        """Return True if the metadata alone shows that `file` has been read."""
        entry = self._entries.get(file.key)
        return entry is not None and _ENTRY.unpack(entry)[0] == file.inode_checksum

    def verify_content(self, file: FileVersion, checksum: int) -> bool:
        """Return True if `file` has been read with this content, and record its new metadata."""
        if (entry := self._entries.get(file.key)) is None:
            return False
        stored = _ENTRY.unpack(entry)[1]
        if checksum == _UNREADABLE:
            checksum = stored
        if stored not in (checksum, _MIGRATED):
            return False
        self.add(file, checksum)
        return True

    def add(self, file: FileVersion, checksum: int) -> None:
        key, entry = file.key, _ENTRY.pack(file.inode_checksum, checksum)
        self._set_entry(key, entry)
        self._unsaved += key + entry

    def needs_compaction(self, file_count: int) -> bool:
        return self._record_count > file_count + MAX_ABSENT_FILES + COMPACTION_SLACK

    def compact(self, files: Iterable[FileVersion]) -> None:
        """Drop superseded records, and the oldest of the files that are not among `files`."""
        present_keys = {file.key for file in files}
        absent_keys = [key for key in self._entries if key not in present_keys]
        for key in absent_keys[:-MAX_ABSENT_FILES]:
            del self._entries[key]
        self._record_count, self._needs_rewrite = len(self._entries), True
        self._unsaved.clear()
        self.save()

    def save(self) -> None:
        """Write what has changed. After an `OSError`, the next call tries again."""
        if self._path and self._entries:
            try:
                self._write(self._path)
            except OSError as error:
                if self._write_failure.activate():
                    log.warning(
                        "Cannot save %s %s. Until then, a restart reads recent files again.",
                        *(self._path, describe_storage_error(error)),
                    )
                return
        self._write_failure.clear()
        self._unsaved.clear()

    def _set_entry(self, key: bytes, entry: bytes) -> None:
        self._entries.pop(key, None)
        self._entries[key] = entry
        self._record_count += 1

    def _load(self, path: Path) -> _Header | None:
        header = None
        with suppress(OSError, msgspec.DecodeError):  # the log is usable without its header
            header = load_versioned(path, _Header, BOOKMARK_FORMAT)
        with suppress(OSError):
            records = path.with_suffix(".files").read_bytes()
            complete_size = len(records) - len(records) % _RECORD.size
            for key, entry in _RECORD.iter_unpack(records[:complete_size]):
                self._set_entry(key, entry)
            self._needs_rewrite = header != _Header(BOOKMARK_FORMAT)
        return header

    def _write(self, path: Path) -> None:
        log_path = path.with_suffix(".files")
        if self._needs_rewrite or not log_path.exists():
            # The header goes last, so that a migration that is interrupted runs again.
            write_durably(log_path, b"".join(map(b"".join, self._entries.items())))
            write_durably(path, msgspec.json.encode(_Header(BOOKMARK_FORMAT)))
            self._needs_rewrite = False
        elif self._unsaved:
            with log_path.open("ab") as file:
                if partial_size := file.tell() % _RECORD.size:  # left by a power cut or a full disk
                    file.truncate(file.tell() - partial_size)
                file.write(self._unsaved)
