"""Run function calls in parallel, on this computer's cores or on a Dask cluster."""

import argparse
import gc
import signal
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor
from contextlib import ExitStack, contextmanager
from itertools import batched
from typing import Any

from vedette_hw.errors import InputError, VedetteError

ALL_CORES = 0
MAX_JOBS = 1024
CONNECT_TIMEOUT_S = 10
MAX_PENDING_CALLS = 16  # per worker, which bounds the results that wait for a slow consumer


def add_worker_flags(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--jobs",
        type=_parse_job_count,
        nargs="?",
        const=ALL_CORES,
        metavar="N",
        help="work in N processes; with no N, on all cores",
    )
    parser.add_argument(
        "--scheduler", metavar="ADDRESS", help="work on a Dask cluster, such as tcp://head:8786"
    )


def _parse_job_count(text: str) -> int:
    if text.lower() in ("all", "auto", "-1"):
        return ALL_CORES
    if not text.isdecimal() or int(text) > MAX_JOBS:
        raise argparse.ArgumentTypeError(f"{text!r} is not an integer from 1 to {MAX_JOBS}")
    return int(text)


class WorkerPool:
    """`config` is for `joblib.parallel_config`. Without any, calls run in this process."""

    def __init__(self, count: int = 1, **config: Any) -> None:
        self.count, self._config = count, config

    @property
    def is_parallel(self) -> bool:
        return bool(self._config)

    def map[Argument, Result](
        self, function: Callable[[Argument], Result], arguments: Iterable[Argument]
    ) -> Iterator[Result]:
        """Yield the results in the order of `arguments`."""
        if not self.is_parallel:
            yield from map(function, arguments)
            return
        import joblib

        warnings.filterwarnings("ignore", ".*input task iterator")  # Ctrl-C leaves results unused
        for batch in batched(arguments, MAX_PENDING_CALLS * self.count, strict=False):
            with joblib.parallel_config(**self._config):
                parallel = joblib.Parallel(self.count, return_as="generator", batch_size=1)
            try:
                yield from parallel(map(joblib.delayed(function), batch))
            except BrokenExecutor as error:
                raise VedetteError(
                    "A worker died, most likely for lack of memory: give fewer --jobs."
                ) from error


SERIAL_POOL = WorkerPool()


@contextmanager
def open_worker_pool(jobs: int, scheduler: str | None) -> Iterator[WorkerPool]:
    if jobs == 1 and not scheduler:
        yield SERIAL_POOL
        return
    import joblib

    with ExitStack() as stack:
        if scheduler:
            client = stack.enter_context(_connect_to_scheduler(scheduler))
            yield WorkerPool(sum(client.nthreads().values()), backend="dask", client=client)
        elif (count := jobs or joblib.cpu_count()) > 1:
            yield WorkerPool(count, backend="loky", initializer=_disable_sigint)
        else:
            yield SERIAL_POOL


def _disable_sigint() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def _connect_to_scheduler(scheduler: str) -> Any:
    try:
        from distributed import Client
    except ImportError as error:
        raise InputError("--scheduler needs Dask: pip install 'vedette[cluster]'.") from error
    try:
        with ExitStack() as on_error:
            client = Client(scheduler, timeout=CONNECT_TIMEOUT_S, set_as_default=False)
            on_error.callback(client.close)
            client.wait_for_workers(1, timeout=CONNECT_TIMEOUT_S)
            on_error.pop_all()
            return client
    except (OSError, ValueError) as error:
        cause = str(error)
    # The finalizer of a client whose constructor failed would hang if it ran at interpreter exit.
    gc.collect()
    raise InputError(
        f"No Dask scheduler with workers answers at {scheduler} ({cause}): check the address."
    )
