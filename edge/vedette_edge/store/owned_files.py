"""Find the files that the box wrote, in a data directory that may also hold the user's.

A recording or a clip must have the exact directory, name and first bytes that the box gives it.
Symbolic links below the data directory are never followed.
"""

import math
import os
import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from vedette_edge.store.datadir import DataDir
from vedette_edge.store.output_ledger import LEDGER_NAME, OutputLedger
from vedette_edge.store.recordings import get_day_end_s, parse_start_time

_DATABASE_NAME = re.compile(r"events\.(db|db-wal|db-shm|recent)")
_STATE_NAME = re.compile(
    r"(memory|calibration|setup)\.json|bookmark\.(json|files)|last_input\.npz|"
    + re.escape(LEDGER_NAME)
)
_MODEL_NAME = re.compile(r"slot\.json|[0-9a-f]{64}\.(bundle|part)")
# The second form is the temporary file that a power cut leaves.
_CLIP_NAME = re.compile(r"([0-9a-f]{32})\.npz|\.[0-9a-f]{32}\.npz\.\d+\.part")
_CLIP_SIGNATURE = re.compile(rb"PK\x03\x04.{26}format\.npy", re.DOTALL)
_RECORDING_SIGNATURES = {
    "csv": re.compile(rb'time,|"time",'),
    "mseed": re.compile(rb"[\d ]{6}[DRQM]"),
    "mseed.json": re.compile(rb'\{\s*"format_version"'),
}
_SIGNATURE_BYTES = 40


class OwnedFile(NamedTuple):
    path: Path
    size_bytes: int
    modified_s: float
    device: int
    sidecar: Path | None = None  # included in `size_bytes`, and deleted with the file


class OwnedRecording(NamedTuple):
    file: OwnedFile
    sensor: str
    start_s: float
    end_s: float  # an upper bound


@dataclass
class OwnedFiles:
    recordings: list[OwnedRecording] = field(default_factory=list)
    outputs: list[OwnedFile] = field(default_factory=list)
    clips: list[OwnedFile] = field(default_factory=list)
    database_bytes: int = 0
    state_bytes: int = 0  # of sensor state and models, which are never evicted

    @property
    def total_bytes(self) -> int:
        files = [*(recording.file for recording in self.recordings), *self.outputs, *self.clips]
        return self.database_bytes + self.state_bytes + sum(file.size_bytes for file in files)


class FileScanner:
    """Reads a file's first bytes again only after the file has changed.

    `sensor_names` are the configured sensors. Those that have saved state are found as well.
    """

    def __init__(self, data: DataDir, sensor_names: Iterable[str] = ()) -> None:
        self._data, self._sensor_names = data, frozenset(sensor_names)
        self._verified: set[OwnedFile] = set()

    def scan_files(self) -> OwnedFiles:
        data = self._data
        owned = OwnedFiles(database_bytes=self._sum_bytes(data.root, _DATABASE_NAME))
        verified: set[OwnedFile] = set()

        def has_signature(file: OwnedFile, signature: re.Pattern[bytes]) -> bool:
            if file in self._verified or _matches_signature(file.path, signature):
                verified.add(file)
            return file in verified

        for sensor in sorted(self._sensor_names | {path.name for path in data.sensors.glob("*/")}):
            state_bytes = self._sum_bytes(data.sensors / sensor, _STATE_NAME)
            if not state_bytes and sensor not in self._sensor_names:
                continue
            owned.state_bytes += state_bytes + sum(
                self._sum_bytes(data.root / parent / sensor, _MODEL_NAME)
                for parent in ("models", "updates/downloads")
            )
            outputs = OutputLedger(data.sensors / sensor).list_files()
            owned.outputs += [_to_owned_file(*entry) for entry in outputs.items()]
            recordings = [
                file
                for file in self._iter_files(data.recordings / sensor)
                if (signature := _get_recording_signature(file.path))
                and has_signature(file, signature)
            ]
            owned.recordings += _describe_recordings(sensor, recordings)
        owned.clips = [
            file
            for file in self._iter_files(data.clips)
            if _CLIP_NAME.fullmatch(file.path.name) and has_signature(file, _CLIP_SIGNATURE)
        ]
        self._verified = verified
        return owned

    def _sum_bytes(self, directory: Path, name: re.Pattern[str]) -> int:
        files = self._iter_files(directory)
        return sum(file.size_bytes for file in files if name.fullmatch(file.path.name))

    def _iter_files(self, directory: Path) -> Iterator[OwnedFile]:
        root = self._data.root
        if directory.resolve() != root.resolve() / directory.relative_to(root):
            return
        with (
            suppress(FileNotFoundError, NotADirectoryError, PermissionError),
            os.scandir(directory) as entries,
        ):
            for entry in entries:
                with suppress(FileNotFoundError):
                    if stat.S_ISREG((status := entry.stat(follow_symlinks=False)).st_mode):
                        yield _to_owned_file(Path(entry.path), status)


def _to_owned_file(path: Path, status: os.stat_result) -> OwnedFile:
    return OwnedFile(path, status.st_size, status.st_mtime, status.st_dev)


def _matches_signature(path: Path, signature: re.Pattern[bytes]) -> bool:
    """An empty file matches too: a full disk leaves them."""
    with suppress(OSError), path.open("rb") as file:
        return not (head := file.read(_SIGNATURE_BYTES)) or bool(signature.match(head))
    return False


def _get_recording_signature(path: Path) -> re.Pattern[bytes] | None:
    for extension, signature in _RECORDING_SIGNATURES.items():
        stem = path.name.removesuffix(f".{extension}")
        if stem != path.name and parse_start_time(stem) is not None:
            return signature
    return None


def _describe_recordings(sensor: str, files: list[OwnedFile]) -> Iterator[OwnedRecording]:
    """Join each miniSEED file with its sidecar, and bound the time span of its samples."""
    by_name = {file.path.name: file for file in files}
    next_start_s = math.inf
    for name, file in sorted(by_name.items(), reverse=True):
        if name.endswith(".json") and name.removesuffix(".json") in by_name:
            continue
        if sidecar := by_name.get(f"{name}.json"):
            size_bytes = file.size_bytes + sidecar.size_bytes
            file = file._replace(size_bytes=size_bytes, sidecar=sidecar.path)
        if (start_s := parse_start_time(name.removesuffix(".json").rpartition(".")[0])) is not None:
            # After the clock is set back, a file can extend past the start of the next one.
            end_s = min(get_day_end_s(start_s), max(next_start_s, file.modified_s))
            yield OwnedRecording(file, sensor, start_s, end_s)
            next_start_s = start_s
