"""What an application's `edge-ctl` command uses in place of the store and the model slot."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any

from vedette_edge.bundle import Bundle, load_bundle
from vedette_edge.cli.ctl.arguments import parse_time, require_data_directory, select_sensor
from vedette_edge.config import BoxConfig, SensorConfig
from vedette_edge.models.slot import ModelSlot
from vedette_edge.store.datadir import DataDir
from vedette_edge.store.marks import MarkedChunk, load_exposures, read_marked_signal
from vedette_edge.store.sensor_state import SensorState
from vedette_hw.errors import InputError

__all__ = ["BoxConfig", "DataDir", "MarkedChunk", "SensorData", "parse_time"]


class SensorData:
    """One sensor's configuration and stored data. The box may be running.

    Args:
        name: The sensor's name, or None on a box with one sensor.
        config: The box's configuration.
        data: The box's data directory, which need not exist.

    Raises:
        InputError: `name` does not select exactly one sensor.
    """

    def __init__(self, name: str | None, config: BoxConfig, data: DataDir) -> None:
        self.name = select_sensor(name, config, data)
        configured = (sensor for sensor in config.sensors if sensor.name == self.name)
        self.config = next(configured, SensorConfig(name=self.name))
        self._data = data
        self._state = SensorState(data, self.name)

    def require_data_directory(self) -> None:
        """Raise `InputError` if no box has run in the data directory."""
        require_data_directory(self._data)

    def load_bundle(self) -> Bundle:
        """Return the installed model, or else the configured one. Raises `InputError` if none."""
        if bundle := ModelSlot(self._data.root, self.name).load_active_bundle():
            return bundle
        if self.config.model:
            return load_bundle(self.config.model)
        raise InputError(f"No model is installed in {self._data.root}: give one with --model.")

    def load_calibration(self) -> dict[str, Any] | None:
        """Return what `Site.calibration` receives. Raises `InputError` for a newer format."""
        return self._state.load_calibration()

    def lock_calibration(self) -> AbstractContextManager[None]:
        """Keep an update from writing between `load_calibration` and `save_calibration`."""
        return self._state.lock_calibration()

    def save_calibration(self, calibration: Mapping[str, Any]) -> None:
        """Store JSON values. A running box restarts its analyser with them."""
        self._state.save_calibration(calibration)

    def find_last_mark_time_s(self) -> float | None:
        """Return the start of the newest exposure marked with `edge-ctl label`."""
        return max((mark.start_s for mark in load_exposures(self._data, self.name)), default=None)

    def read_marked_signal(self, since_s: float) -> Iterator[MarkedChunk]:
        """Yield the recorded signal in and around the marked exposures, in time order."""
        return read_marked_signal(self._data, self.name, since_s)
