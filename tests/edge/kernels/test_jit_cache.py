"""Each run is a new process, as after a reboot."""

import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.compiled

INNER = """
from vedette_edge.kernels.jit import kernel
@kernel
def inner(x):
    return x + {step}
"""
OUTER = """
import inner
from constants import FACTOR
from vedette_edge.kernels.jit import kernel
@kernel
def outer(x):
    return FACTOR * inner.inner(x)
"""
CALL = """
from outer import outer
{after_import}
print(outer(1), "loaded" if outer.stats.cache_hits else "compiled")
"""


class KernelProject:
    def __init__(self, directory):
        self.directory, self.cache = directory, directory / "cache"
        (directory / "inner.py").write_text(INNER.format(step=1))
        (directory / "outer.py").write_text(OUTER)
        (directory / "constants.py").write_text("FACTOR = 10")

    def run_python(self, code):
        cache_variables = {"NUMBA_CACHE_DIR": str(self.cache), "XDG_CACHE_HOME": str(self.cache)}
        result = subprocess.run(
            [sys.executable, "-B", "-c", code],
            cwd=self.directory,
            env=os.environ | cache_variables,
            capture_output=True,
            text=True,
        )
        assert (result.returncode, result.stderr) == (0, "")
        return result.stdout.strip()

    def call_kernel(self, after_import=""):
        return self.run_python(CALL.format(after_import=after_import))

    def list_cache_files(self):
        return [path for path in self.cache.rglob("*") if path.is_file()]


@pytest.fixture
def project(tmp_path):
    return KernelProject(tmp_path)


def flip_bit(content, index):
    return content[:index] + bytes([content[index] ^ 1]) + content[index + 1 :]


CORRUPTIONS = {
    "empty": lambda content: b"",
    "truncated": lambda content: content[:-1],
    "zeroed": lambda content: bytes(len(content)),
    "digest": lambda content: flip_bit(content, 0),
    "machine code": lambda content: flip_bit(content, len(content) // 8),
}


def test_corrupt_cache_file_is_recompiled_and_replaced(project):
    assert project.call_kernel() == "20 compiled"
    assert len(project.list_cache_files()) == 2
    for name, corrupt in CORRUPTIONS.items():
        for path in project.list_cache_files():
            path.write_bytes(corrupt(path.read_bytes()))
        assert project.call_kernel() == "20 compiled", name
    assert project.call_kernel() == "20 loaded"


def test_loading_does_not_import_compiler(project):
    source = INNER.format(step="np.arange(x + 2).max()")
    (project.directory / "inner.py").write_text(f"import numpy as np{source}")
    probe = "import sys, inner; print(inner.inner(1), 'numba.np.linalg' in sys.modules)"
    assert [project.run_python(probe), project.run_python(probe)] == ["3 True", "3 False"]


@pytest.mark.parametrize(
    "change",
    [
        "import numba; numba.njit(lambda: 0)(); del caching.FunctionCache",
        "caching.FunctionCache.__init__ = lambda self, function: None",
        "del caching.Cache._load_overload",
        "caching.FunctionCache.__init__ = lambda self, function, new_argument: None",
    ],
)
def test_compiles_without_cache_if_numba_internals_differ(project, change):
    code = f"from numba.core import caching; {change}" + CALL.format(after_import="")
    assert project.run_python(code) == "20 compiled"
    assert project.list_cache_files() == []


def test_change_in_dependency_recompiles_caller(project):
    project.call_kernel()
    (project.directory / "inner.py").write_text(INNER.format(step=2))
    assert project.call_kernel() == "30 compiled"
    (project.directory / "constants.py").write_text("FACTOR = 11")
    assert project.call_kernel() == "33 compiled"
    assert len(project.list_cache_files()) == 2


def test_source_change_after_import_leaves_no_stale_code(project):
    assert (
        project.call_kernel(f"open('inner.py', 'w').write({INNER.format(step=2)!r})")
        == "20 compiled"
    )
    assert project.call_kernel() == "30 compiled"


def test_compiles_without_writable_cache_directory(project):
    project.cache.touch()
    (project.directory / "__pycache__").touch()
    assert project.call_kernel() == "20 compiled"


@pytest.mark.parametrize(
    "extra_code", ["", "; open('cache', 'w').close()"], ids=["gone", "unwritable"]
)
def test_compiles_when_cache_directory_is_removed_after_import(project, extra_code):
    assert (
        project.call_kernel(f"import shutil; shutil.rmtree('cache'){extra_code}") == "20 compiled"
    )


def test_full_disk_leaves_no_partial_file(project):
    full = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
    assert project.call_kernel(full) == "20 compiled"
    assert project.list_cache_files() == []


def test_public_kernels_compile_on_first_call_then_load_from_cache(project):
    assert (
        project.run_python("import sys, vedette_edge.kernels; print('scipy.signal' in sys.modules)")
        == "False"
    )
    assert project.list_cache_files() == []
    code = """
import numpy as np
from numba.core.event import install_recorder
from vedette_edge.kernels import *
x = np.sin(np.arange(200))
with install_recorder("numba:compile") as compiled:
    print(savgol(x, 5, 2), zero_crossing_rate(x, 50, 50), BandPass(1, 5, 50).push(x))
    print(StaLta(2, 9).push(x), infrasound_features(x, 20), glcm_map(np.eye(3), 2, 3))
print(len(compiled.buffer))
"""
    (cold, compiles), (warm, warm_compiles) = (
        project.run_python(code).rsplit("\n", 1) for _ in range(2)
    )
    assert (warm, warm_compiles) == (cold, "0")
    assert int(compiles) > 0
