"""Read HDF5 in a child process: on a corrupt file its C library can crash, hang or fill memory."""

from collections.abc import Callable, Iterator
from pathlib import Path

from vedette_hw.errors import InputError
from vedette_hw.util.subprocess_worker import Limits, SubprocessWorker, WorkerCrashError

_LIMITS = Limits(step_cpu_s=10, memory_bytes=1536 << 20)  # a step is one sweep or shot
_worker = SubprocessWorker(_LIMITS, {"OPENBLAS_NUM_THREADS": "1"})  # each thread reserves memory


def read_isolated[T](read: Callable[[Path], Iterator[T]], path: Path) -> Iterator[T]:
    """Yield the items of `read(path)`, a module-level function, from a child process."""
    try:
        yield from _worker.iter_results(read, path)
    except WorkerCrashError as error:
        raise InputError(
            f"{path} is so damaged that the HDF5 library crashes or hangs on it: copy it again."
        ) from error
    except MemoryError as error:
        raise InputError(f"{path} is damaged, or too large to read: copy it again.") from error
