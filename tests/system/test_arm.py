"""The box on 64-bit ARM: its wheels exist, and it computes the same on a Pi 4's processor."""

import os
import shutil
import sys
from importlib.metadata import distribution
from pathlib import Path

import numpy as np
import pytest

from support import ROOT, build_command, run_program, skip_or_fail
from vedette_edge import kernels
from vedette_hw.util.plugins import list_plugins, load_plugin

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
ARM_PYTHON = CACHE / "vedette-ci/arm/python"
PROBE = Path(__file__).with_name("arm_probe.py")


def test_dependencies_resolve_from_wheels_alone():
    requirements = run_program(
        *build_command("uv", "pip", "compile", ROOT / "pyproject.toml", "--only-binary", ":all:"),
        *("--constraint", ROOT / "constraints.txt", "--python", sys.executable),
        *("--python-platform", "aarch64-manylinux_2_35"),  # JetPack 6 has the oldest glibc
    )
    assert all(f"\n{name}==" in requirements for name in ("ai-edge-litert", "numba", "paho-mqtt"))


@pytest.mark.timeout(1500)
def test_kernels_and_known_answers_on_a_cortex_a72(tmp_path):
    if not ARM_PYTHON.exists():
        skip_or_fail("needs the emulated Python that .ci/arm-python builds")
    # The checkout's code, with the installed project's entry points.
    (metadata := tmp_path / "vedette-0.dist-info").mkdir()
    for name in ("METADATA", "entry_points.txt"):
        (metadata / name).write_text(distribution("vedette").read_text(name))
    # The kernel cache is keyed by source path, so a fixed one lets every checkout share it.
    source = ARM_PYTHON.with_name("source")
    shutil.rmtree(source, ignore_errors=True)
    for package in (ROOT / "hw/vedette_hw", ROOT / "edge/vedette_edge"):
        shutil.copytree(package, source / package.name, ignore=shutil.ignore_patterns("*.kernel"))
    python_path = os.pathsep.join(map(str, (source, tmp_path)))
    run_program(
        ARM_PYTHON, PROBE, tmp_path / "arm.npz", "--bundles", env={"PYTHONPATH": python_path}
    )
    run_program(sys.executable, PROBE, tmp_path / "host.npz")

    with np.load(tmp_path / "arm.npz") as arm, np.load(tmp_path / "host.npz") as host:
        assert list(arm["processor"]) == ["aarch64", "cortex-a72"]
        names = list_plugins("application")
        assert list(arm["bundles"]) == [n for n in names if load_plugin("application", n).builtin]
        for name in kernels.__all__:
            if callable(getattr(kernels, name)):
                np.testing.assert_allclose(arm[name], host[name], 1e-6, 1e-9, err_msg=name)
