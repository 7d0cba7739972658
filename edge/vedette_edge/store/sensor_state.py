"""The persistent state of one sensor, in `sensors/NAME/`."""

import hashlib
import logging
from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress
from itertools import count
from pathlib import Path
from typing import Any

import msgspec

from vedette_edge.config import SensorConfig
from vedette_edge.store.clips import load_clip, save_clip
from vedette_edge.store.datadir import DataDir
from vedette_hw.signal import Chunk
from vedette_hw.util.files import lock_directory, write_durably
from vedette_hw.util.paths import PathKind, map_paths
from vedette_hw.util.plugins import list_plugins, load_plugin
from vedette_hw.util.versioned import NewerFormatError, load_versioned

STATE_FORMAT = 1

log = logging.getLogger(__name__)


class _StateFile(msgspec.Struct):
    format: int
    content: dict[str, Any]


class SensorSetup(msgspec.Struct, frozen=True):
    """The part of a sensor's config that decides what it monitors. Its paths are absolute."""

    options: dict[str, dict[str, Any]] = {}  # by application
    model: str | None = None  # the configured one

    @classmethod
    def from_config(cls, config: SensorConfig) -> SensorSetup:
        def make_absolute(path: str, _kind: PathKind = PathKind.OTHER) -> str:
            return path and str(Path(path).absolute())

        options = {
            name: map_paths(table, load_plugin("application", name).options, make_absolute)
            for name, table in config.options.items()
        }
        if config.model is None or config.model in list_plugins("application"):
            return cls(options, config.model)
        return cls(options, make_absolute(config.model))

    def compute_options_digest(self) -> str:
        return hashlib.sha256(msgspec.json.encode(self.options, order="sorted")).hexdigest()[:16]


class SensorState:
    """Loading or overwriting a file of a newer format raises `NewerFormatError`."""

    def __init__(self, data: DataDir, sensor: str) -> None:
        self.directory = data.sensors / sensor
        self.calibration_path = self.directory / "calibration.json"
        self.bookmark_path = self.directory / "bookmark.json"
        self._memory_path = self.directory / "memory.json"
        self._input_path = self.directory / "last_input.npz"
        self._setup_path = self.directory / "setup.json"

    def load_setup(self) -> SensorSetup:
        """Return the setup of the last run, or the default one if none is stored."""
        return msgspec.convert(_read_state_file(self._setup_path) or {}, SensorSetup)

    def save_setup(self, setup: SensorSetup) -> None:
        """Store it for `edge-ctl` commands without `--config`. A failure is only logged."""
        try:
            _write_state_file(self._setup_path, msgspec.to_builtins(setup))
        except (OSError, NewerFormatError) as error:
            log.warning("Cannot write %s (%s): give edge-ctl --config.", self._setup_path, error)

    def lock_calibration(self) -> AbstractContextManager[None]:
        """Exclude other processes between a `load_calibration` and a `save_calibration`."""
        return lock_directory(self.directory)

    def load_memory(self) -> dict[str, Any]:
        """Return each application's slow state (`Site.memory`), by application name."""
        return _read_state_file(self._memory_path) or {}

    def save_memory(self, memory: Mapping[str, Any]) -> None:
        _write_state_file(self._memory_path, memory)

    def load_calibration(self) -> dict[str, Any] | None:
        return _read_state_file(self.calibration_path)

    def save_calibration(self, calibration: Mapping[str, Any]) -> None:
        """A running box loads the new calibration within seconds."""
        _write_state_file(self.calibration_path, calibration)

    def load_last_input(self) -> Chunk | None:
        """Return the last saved minutes of contiguous signal, or None if there are none yet."""
        return load_clip(self._input_path)

    def save_last_input(self, chunk: Chunk) -> None:
        save_clip(self._input_path, chunk)


def _read_state_file(path: Path) -> dict[str, Any] | None:
    try:
        saved = load_versioned(path, _StateFile, STATE_FORMAT)
    except msgspec.DecodeError as error:
        backups = (path.with_suffix(f".{n}.damaged" if n else ".damaged") for n in count())
        backup = path.rename(next(backup for backup in backups if not backup.exists()))
        log.error("%s is damaged (%s), and is set aside as %s.", path, error, backup.name)
        return None
    return saved.content if saved else None


def _write_state_file(path: Path, content: Mapping[str, Any]) -> None:
    with suppress(msgspec.DecodeError):
        load_versioned(path, _StateFile, STATE_FORMAT)  # refuses to overwrite a newer format
    encoded = msgspec.json.encode(_StateFile(STATE_FORMAT, dict(content)))
    if not path.exists() or path.read_bytes() != encoded:
        write_durably(path, encoded)
