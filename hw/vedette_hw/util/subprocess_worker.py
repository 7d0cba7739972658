"""Call functions in a child process, so that a crash or hang in native code spares the caller.

Functions, arguments and results are pickled, so a function must be defined at module level. It
runs in the caller's working directory and with the caller's `sys.path`. Its output is discarded.
"""

import atexit
import logging
import os
import pickle
import resource
import signal
import subprocess
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import IO, Any, Self, cast
from weakref import WeakSet

from vedette_hw.errors import VedetteError

log = logging.getLogger(__name__)

type _Process = subprocess.Popen[bytes]

_BOOTSTRAP = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import _serve; _serve()"


@dataclass(frozen=True)
class Limits:
    """Resource limits of a child process. None is no limit."""

    timeout_s: int | None = None  # elapsed time per call; also enforced if the parent has exited
    step_cpu_s: int | None = None  # CPU time per call, or per item of `iter_results`
    memory_bytes: int | None = None  # exceeding it raises `MemoryError`


_NO_LIMITS = Limits()


class WorkerCrashError(VedetteError):
    """The child process ended before it replied."""

    def __init__(self, return_code: int) -> None:
        super().__init__(return_code)
        self.return_code = return_code

    @property
    def signal_name(self) -> str | None:
        """Such as "SIGSEGV", or None if the process exited by itself."""
        return next((item.name for item in signal.Signals if item == -self.return_code), None)

    @property
    def is_timeout(self) -> bool:
        """True if `Limits.timeout_s` or `Limits.step_cpu_s` was exceeded."""
        return -self.return_code in (signal.SIGALRM, signal.SIGXCPU)

    def __str__(self) -> str:
        cause = self.signal_name or f"exit status {self.return_code}"
        return f"A child process ended with {cause}."


class SubprocessWorker:
    """Starts a child process on first use, and reuses it until `close` or until it crashes.

    Concurrent and nested calls each get a separate process. `environment` is added to the child's
    environment variables.
    """

    def __init__(
        self, limits: Limits = _NO_LIMITS, environment: Mapping[str, str] | None = None
    ) -> None:
        self._limits, self._environment = limits, environment or {}
        self._idle_processes: list[_Process] = []
        _workers.add(self)

    def call_function[*Args, T](self, function: Callable[[*Args], T], *args: *Args) -> T:
        """Return `function(*args)`. Raises the same errors as `iter_results`."""
        (result,) = self.iter_results(_yield_result, function, args)
        return cast(T, result)

    def iter_results[*Args, T](
        self, function: Callable[[*Args], Iterator[T]], *args: *Args
    ) -> Iterator[T]:
        """Yield the items of `function(*args)`. Closing the iterator early kills the process.

        Raises `WorkerCrashError` if the process ends. An exception of `function` is raised again
        if it is a `VedetteError` or from the standard library. Any other becomes a `RuntimeError`,
        since unpickling it would import its library into this process.
        """
        request = (self._limits, _get_working_directory(), pickle.dumps(partial(function, *args)))
        process, is_reusable = self._acquire_process(), False
        assert process.stdin is not None
        assert process.stdout is not None
        try:
            _send_message(process.stdin, request)
            while (reply := pickle.load(process.stdout))[0] == "item":
                yield reply[1]
            is_reusable = True
        except (EOFError, pickle.UnpicklingError, BrokenPipeError) as error:
            process.communicate()  # closes its input, so it exits even if it is still running
            crash = WorkerCrashError(process.returncode)
            log.debug("Worker process %d: %s", process.pid, crash)
            raise crash from error
        finally:
            if is_reusable:
                self._idle_processes.append(process)
            else:
                _kill_process(process)
        if reply[0] == "error":
            raise reply[1]

    def close(self) -> None:
        """End the idle processes. A later call starts a new one."""
        with suppress(IndexError):
            while True:
                _kill_process(self._idle_processes.pop())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    def _acquire_process(self) -> _Process:
        with suppress(IndexError):
            while (process := self._idle_processes.pop()).poll() is not None:
                _kill_process(process)
            return process
        # Without "", no file in the user's directory can be imported in place of a library.
        import_paths = [os.path.abspath(path) for path in sys.path if path]  # noqa: PTH100
        return subprocess.Popen(
            [sys.executable, "-P", "-c", _BOOTSTRAP, *import_paths],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={**os.environ, **self._environment},
            start_new_session=True,  # Ctrl-C must reach only the parent
        )


_workers: WeakSet[SubprocessWorker] = WeakSet()


@atexit.register
def _close_workers() -> None:
    for worker in list(_workers):
        worker.close()


def _discard_inherited_processes() -> None:
    for worker in _workers:
        worker._idle_processes.clear()


os.register_at_fork(after_in_child=_discard_inherited_processes)


def _get_working_directory() -> str:
    try:
        return os.getcwd()  # noqa: PTH109
    except FileNotFoundError:  # it was deleted
        return "/"


def _kill_process(process: _Process) -> None:
    with suppress(OSError), process:
        process.kill()


def _send_message(pipe: IO[bytes], message: object) -> None:
    # Pickled first, so that a pickling error leaves no partial message in the pipe.
    pipe.write(pickle.dumps(message, pickle.HIGHEST_PROTOCOL))
    pipe.flush()


def _yield_result(function: Callable[..., Any], args: tuple[Any, ...]) -> Iterator[Any]:
    yield function(*args)


def _serve() -> None:
    """The child's main loop. It ends when the parent closes the pipe."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # libraries print to stdout too
    signal.signal(signal.SIGALRM, signal.SIG_DFL)  # the default action also ends native code
    _set_soft_limit(resource.RLIMIT_CORE, 0)
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        limits, directory, pickled_call = pickle.load(sys.stdin.buffer)
        with suppress(OSError):  # the process may have switched to a user who cannot enter it
            os.chdir(directory)
        signal.alarm(limits.timeout_s or 0)
        if limits.memory_bytes:
            _set_soft_limit(resource.RLIMIT_DATA, limits.memory_bytes)
        try:
            _renew_cpu_limit(limits, step_count=2)  # the first step includes imports
            for item in pickle.loads(pickled_call)():
                _send_message(replies, ("item", item))
                _renew_cpu_limit(limits, step_count=1)
            reply: tuple[str, Exception | None] = ("end", None)
        except Exception as error:
            reply = ("error", _to_portable_error(error))
        signal.alarm(0)
        os.chdir("/")  # an idle process must not keep a removable disk busy
        _send_message(replies, reply)


def _renew_cpu_limit(limits: Limits, step_count: int) -> None:
    if limits.step_cpu_s:
        used_s = round(sum(os.times()[:2]))
        _set_soft_limit(resource.RLIMIT_CPU, used_s + step_count * limits.step_cpu_s)


def _set_soft_limit(kind: int, soft_limit: int) -> None:
    with suppress(ValueError):  # the hard limit is lower
        resource.setrlimit(kind, (soft_limit, resource.getrlimit(kind)[1]))


def _to_portable_error(error: Exception) -> Exception:
    note = "In the child process:\n" + "".join(traceback.format_exception(error))
    package = type(error).__module__.partition(".")[0]
    if not isinstance(error, VedetteError) and package not in sys.stdlib_module_names:
        error = RuntimeError(f"{type(error).__name__}: {error}")
    error.add_note(note)
    return error
