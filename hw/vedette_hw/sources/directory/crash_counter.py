"""Count the runs that crashed while reading a file, since a corrupt file can crash a C library."""

from contextlib import suppress
from pathlib import Path

MAX_ATTEMPTS = 3  # a single interrupted attempt may be a power cut


class CrashCounter:
    """Logs each attempt in the file `path`, which only a crash leaves behind. None disables it."""

    def __init__(self, path: Path | None) -> None:
        self._path = path

    def begin_attempt(self, file_id: str) -> bool:
        """Record an attempt. Return False if `MAX_ATTEMPTS` earlier ones never ended."""
        if self._path is None:
            return True
        line, crash_count = ascii(file_id).encode() + b"\n", 0
        with suppress(OSError):
            crash_count = self._path.read_bytes().count(line)
        with suppress(OSError):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("ab") as file:
                file.write(line)
        return crash_count < MAX_ATTEMPTS

    def end_attempt(self) -> None:
        if self._path:
            with suppress(OSError):
                self._path.unlink()
