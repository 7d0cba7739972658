"""Run a simulated instrument that saves its measurements in a directory."""

import tempfile
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from vedette_hw.source import FileSimulator

MAX_FILES = 50


def save_files(
    simulator: FileSimulator,
    directory: Path,
    stop: threading.Event,
    seed: int = 0,
    speed: float = 1.0,
) -> None:
    """Save files until `stop` is set, keeping only the newest `MAX_FILES`."""
    saved: deque[Path] = deque()
    for name, content in simulator.files(seed):
        saved.append(directory / name)
        saved[-1].write_bytes(content)
        if len(saved) > MAX_FILES:
            saved.popleft().unlink(missing_ok=True)
        if stop.wait(simulator.every_s / speed):
            return


@contextmanager
def open_simulated_directory(simulator: FileSimulator) -> Iterator[str]:
    stop = threading.Event()
    with tempfile.TemporaryDirectory(prefix="vedette-sensor-") as directory:
        writer = threading.Thread(target=save_files, args=(simulator, Path(directory), stop))
        writer.start()
        try:
            yield directory
        finally:
            stop.set()
            writer.join()
