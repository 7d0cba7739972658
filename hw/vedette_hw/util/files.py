"""Change files so that neither a power cut nor another process sees a partial write."""

import errno
import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_FREE_SPACE = "free some space"
_CHECK_PERMISSIONS = "check the directory's owner and permissions"
_REMEDIES: dict[int | None, str] = {
    errno.ENOSPC: _FREE_SPACE,
    errno.EDQUOT: _FREE_SPACE,
    errno.EFBIG: _FREE_SPACE,
    errno.EROFS: "check the card for errors, and remount it read-write or replace it",
    errno.EACCES: _CHECK_PERMISSIONS,
    errno.EPERM: _CHECK_PERMISSIONS,
}


def is_storage_error(error: OSError) -> bool:
    """Return True for a full, read-only or inaccessible file system."""
    return error.errno in _REMEDIES


def describe_storage_error(error: OSError) -> str:
    """Return "(cause): remedy", to follow a phrase such as "Cannot save the clip"."""
    remedy = _REMEDIES.get(error.errno, "check the disk and the path")
    return f"({error.strerror or error}): {remedy}"


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write, which replaces `path` unless the block raises."""
    temporary_path = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        yield temporary_path
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_durably(path: Path, content: bytes) -> None:
    """Replace a file atomically, and sync it and its directory entry."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    sync_path(path.parent)


def sync_path(path: Path) -> None:
    """Flush a file's content, or a directory's entries, to the disk."""
    with open_descriptor(path) as descriptor:
        os.fsync(descriptor)


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Wait for an exclusive lock, which needs no free space and ends with its process."""
    directory.mkdir(parents=True, exist_ok=True)
    with open_descriptor(directory) as descriptor:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


@contextmanager
def open_descriptor(path: Path) -> Iterator[int]:
    """Open a file or a directory read-only."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
