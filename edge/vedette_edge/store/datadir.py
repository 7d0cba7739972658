"""The layout of a box's data directory, and the lock that limits it to one `edge-run`."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from vedette_hw.errors import InputError
from vedette_hw.util.files import open_descriptor

_LOCK_ATTEMPTS = 5  # because `is_running` holds the lock briefly


@dataclass(frozen=True)
class DataDir:
    root: Path

    @property
    def events(self) -> Path:
        return self.root / "events.db"

    @property
    def status(self) -> Path:
        return self.root / "status.json"

    @property
    def clips(self) -> Path:
        return self.root / "clips"

    @property
    def recordings(self) -> Path:
        return self.root / "recordings"

    @property
    def sensors(self) -> Path:
        """Has a subdirectory for each sensor: see `SensorState`."""
        return self.root / "sensors"

    @contextmanager
    def lock_exclusively(self) -> Iterator[None]:
        try:
            self.root.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(self.root, os.O_RDONLY | os.O_DIRECTORY)
        except OSError as error:
            raise InputError(
                f"Cannot use the data directory {self.root} ({error.strerror}): give another "
                "--data-dir."
            ) from error
        try:
            for _ in range(_LOCK_ATTEMPTS):
                if _try_lock(descriptor, fcntl.LOCK_EX):
                    yield
                    return
                time.sleep(0.05)
            raise InputError(
                f"Another edge-run is using {self.root}: stop it, or give this one its own "
                "--data-dir."
            )
        finally:
            os.close(descriptor)

    def is_running(self) -> bool:
        if not self.root.is_dir():
            return False
        with open_descriptor(self.root) as descriptor:
            return not _try_lock(descriptor, fcntl.LOCK_SH)


def _try_lock(descriptor: int, operation: int) -> bool:
    # Unlike a lock file, a lock on the directory itself needs no free space.
    try:
        fcntl.flock(descriptor, operation | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
