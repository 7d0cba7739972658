"""The readers here stand in for a C library that fails in each way that HDF5's has."""

import os
import signal
from pathlib import Path

import pytest

from vedette_hw.errors import InputError
from vedette_hw.files import isolated
from vedette_hw.files.isolated import read_isolated

READERS = """
import os, resource, signal
def iter_pid(path): yield os.getpid()
def iter_words(path): yield from path.read_text().split()
def crash(path): yield 1; os.kill(os.getpid(), signal.SIGSEGV)
def exhaust_memory(path): yield bytearray(2**32)
def hang(path):
    soft, hard = resource.getrlimit(resource.RLIMIT_CPU)
    assert soft != resource.RLIM_INFINITY
    resource.setrlimit(resource.RLIMIT_CPU, (1, hard))  # only to shorten the wait
    while True: pass
    yield
"""


@pytest.fixture
def readers(tmp_path, monkeypatch):
    (tmp_path / "failing_readers.py").write_text(READERS)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    isolated._worker.close()
    yield __import__("failing_readers")
    isolated._worker.close()


@pytest.mark.parametrize("failure", ["crash", "hang", "exhaust_memory"])
def test_library_failure_raises_input_error_and_next_file_is_read(readers, failure):
    path = Path("a.h5")
    path.write_text("x y")
    with pytest.raises(InputError, match=r"a\.h5 is .*damaged"):
        list(read_isolated(getattr(readers, failure), path))
    assert list(read_isolated(readers.iter_words, path)) == ["x", "y"]


def test_process_is_reused_and_replaced_after_exit(readers):
    (first,) = read_isolated(readers.iter_pid, Path())
    with pytest.raises(FileNotFoundError):
        list(read_isolated(readers.iter_words, Path("none")))
    assert list(read_isolated(readers.iter_pid, Path())) == [first] != [os.getpid()]
    os.kill(first, signal.SIGKILL)
    os.waitid(os.P_PID, first, os.WEXITED | os.WNOWAIT)
    assert list(read_isolated(readers.iter_pid, Path())) != [first]
