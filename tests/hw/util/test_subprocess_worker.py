import os
import signal
import sys
import time
from pathlib import Path

import pytest

from vedette_hw.errors import InputError
from vedette_hw.util.subprocess_worker import Limits, SubprocessWorker, WorkerCrashError

FUNCTIONS = """
import os
from vedette_hw.errors import InputError
class LibraryError(Exception): pass
def raise_library_error(): raise LibraryError("bad layer")
def raise_input_error(): raise InputError("bad file")
def print_and_add(a, b): os.write(1, b"noise"); return a + b
def iter_pids(): yield from [os.getpid()] * 2
def import_module(name): __import__(name)
"""


@pytest.fixture
def functions(tmp_path, monkeypatch):
    (tmp_path / "worker_functions.py").write_text(FUNCTIONS)
    monkeypatch.syspath_prepend(tmp_path)
    return __import__("worker_functions")


@pytest.fixture
def worker():
    with SubprocessWorker(environment={"WORKER_TEST": "set"}) as worker:
        yield worker


def test_result_is_unaffected_by_output(functions, worker):
    assert worker.call_function(functions.print_and_add, 2, 3) == 5
    assert worker.call_function(os.getenv, "WORKER_TEST") == "set"


def test_exceptions_are_raised_and_process_is_reused(functions, worker):
    pid = worker.call_function(os.getpid)
    with pytest.raises(InputError, match="bad file"):
        worker.call_function(functions.raise_input_error)
    with pytest.raises(RuntimeError, match="LibraryError: bad layer"):
        worker.call_function(functions.raise_library_error)
    with pytest.raises(FileNotFoundError):
        worker.call_function(os.stat, "missing")
    assert worker.call_function(os.getpid) == pid != os.getpid()


@pytest.mark.parametrize(
    ("function", "argument", "signal_name", "cause"),
    [(signal.raise_signal, signal.SIGSEGV, "SIGSEGV", "SIGSEGV"), (sys.exit, 3, None, "status 3")],
)
def test_crash_is_reported_and_process_is_replaced(worker, function, argument, signal_name, cause):
    with pytest.raises(WorkerCrashError, match=cause) as caught:
        worker.call_function(function, argument)
    assert (caught.value.signal_name, caught.value.is_timeout) == (signal_name, False)
    assert worker.call_function(abs, -1) == 1


def test_timeout_ends_call():
    with pytest.raises(WorkerCrashError) as caught:
        SubprocessWorker(Limits(timeout_s=1)).call_function(time.sleep, 60)
    assert caught.value.is_timeout


def test_nested_call_gets_separate_process_and_closed_iterator_kills_its_process(functions, worker):
    pids = worker.iter_results(functions.iter_pids)
    pid = next(pids)
    assert worker.call_function(os.getpid) != pid
    pids.close()
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)


def test_working_directory_is_used_for_paths_but_not_for_imports(
    functions, worker, tmp_path, monkeypatch
):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "user_script.py").touch()
    monkeypatch.chdir(tmp_path / "data")
    monkeypatch.setattr(sys, "path", ["", *sys.path])
    assert worker.call_function(Path.exists, Path("user_script.py"))
    with pytest.raises(ModuleNotFoundError):
        worker.call_function(functions.import_module, "user_script")
