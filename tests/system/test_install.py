"""Installation outside the checkout, without the desktop's libraries."""

import os
import platform
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import obspy
import pytest

from support import (
    ROOT,
    BackgroundCommand,
    build_command,
    find_program,
    get_shared_path,
    parse_events,
    run_cli,
    run_program,
    skip_or_fail,
)
from vedette_hw.util.plugins import list_plugins

SCRIPTS = ROOT / "scripts"
PYTHON_VERSION = (ROOT / ".python-version").read_text().strip()
# (seconds from the start, back azimuth in degrees) of the recording's three arrivals.
BRP_ARRIVALS = [(430, 320), (690, 250), (820, 322)]

# Stands in for uv's download of Python, which needs a network: it links this interpreter instead.
FAKE_UV = f"""#!/bin/sh
directory="$(dirname "$0")/managed"
[ "$4" != --install-dir ] || directory=$5
bin="$directory/cpython-{platform.python_version()}-linux-{platform.machine()}-gnu/bin"
case $2 in
  install) mkdir -p "$bin" && ln -sf {os.path.realpath(sys.executable)} "$bin/python3" ;;
  find) echo "$bin/python3" ;;
esac
"""


@pytest.fixture(scope="module")
def old_system(tmp_path_factory):
    """The environment of a computer that has uv, and no Python of the required version."""
    directory = tmp_path_factory.mktemp("bin")
    unusable = "#!/bin/sh\nexit 1"
    programs = {"uv": FAKE_UV, "python3": unusable, f"python{PYTHON_VERSION}": unusable}
    for name, script in programs.items():
        (directory / name).write_text(script)
        (directory / name).chmod(0o755)
    return os.environ | {"PATH": f"{directory}:{os.environ['PATH']}", "PYTHON": ""}


@pytest.fixture(scope="module")
def offline_installation(old_system, tmp_path_factory):
    """An upgrade of an installation for another Python, from a kit and with no package index."""
    kit = tmp_path_factory.mktemp("kit")
    run_program(SCRIPTS / "pack-box", kit, platform.machine(), env=old_system)
    with tempfile.TemporaryDirectory() as directory:
        prefix = Path(directory)
        prefix.chmod(0o755)
        create_outdated_venv(prefix)
        offline = old_system | {"PIP_NO_INDEX": "1"}
        for _ in range(2):
            run_program("bash", kit / "scripts/install-box", prefix, env=offline, umask=0o077)
        yield prefix


def create_outdated_venv(directory):
    (directory / "lib/python3.11").mkdir(parents=True)
    (directory / "pyvenv.cfg").write_text("version = 3.11.2\n")
    (directory / "notes.txt").write_text("the user's file")


def assert_venv_was_replaced(directory):
    assert run_program(directory / "bin/python", "-V").startswith(f"Python {PYTHON_VERSION}.")
    assert not (directory / "lib/python3.11").exists()
    assert (directory / "notes.txt").read_text() == "the user's file"


def assert_reports_brp_arrivals(venv, directory):
    traces = obspy.read(get_shared_path("infrasound/brp_uttr_explosion") / "*.SAC").sort()
    recording, geometry, port = (
        directory / "brp.csv",
        directory / "brp-geometry.csv",
        directory / "port",
    )
    header = ",".join(trace.stats.station for trace in traces)
    samples = np.column_stack([trace.data for trace in traces])
    np.savetxt(recording, samples, "%.0f", ",", header=header, comments="")
    rows = [f"{t.stats.station},{t.stats.sac.stla},{t.stats.sac.stlo}" for t in traces]
    geometry.write_text("\n".join(["code,lat,lon", *rows]))

    def list_arrivals(box):
        return [
            (time_s, azimuth_deg)
            for time_s, azimuth_deg in BRP_ARRIVALS
            for event in box.get_events("detection")
            if abs((event["back_azimuth_deg"] or 0) - azimuth_deg) < 5
            and 0 <= time_s - event["offset_s"] <= compute_duration_s(event)
        ]

    simulator = (venv / "bin/edge-sim", recording, "--rate", 100, "--speed", 100, "--link", port)
    options = ("--device", port, "--rate", 100, "--model", "infrasound", "--geometry", geometry)
    with BackgroundCommand(*simulator, cwd=directory) as sensor:
        sensor.wait_until(port.exists)
        with BackgroundCommand(venv / "bin/edge-run", *options, cwd=directory) as box:
            box.wait_until(lambda: len(list_arrivals(box)) >= len(BRP_ARRIVALS), timeout_s=300)
            box.stop()
    assert list_arrivals(box) == BRP_ARRIVALS


def compute_duration_s(event):
    return obspy.UTCDateTime(event["end"]) - obspy.UTCDateTime(event["time"])


def test_create_venv_gets_python_through_uv(old_system, tmp_path):
    create_outdated_venv(tmp_path)
    run_program(SCRIPTS / "create-venv", tmp_path, env=old_system)
    assert_venv_was_replaced(tmp_path)


def test_install_box_refuses_directory_with_other_files(tmp_path):
    (tmp_path / "bin").mkdir()
    assert "holds other files" in run_cli(SCRIPTS / "install-box", tmp_path, status=1).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["bin"]


def test_offline_installation_is_readable_by_service_user(offline_installation):
    assert_venv_was_replaced(offline_installation)
    assert [p for p in offline_installation.rglob("*") if not p.lstat().st_mode & 0o004] == []


def test_wheel_needs_no_desktop_library(offline_installation, tmp_path):
    listing = run_program(*build_command("uv", "pip", "freeze", "--python", offline_installation))
    packages = {line.replace("==", " ").split()[0].lower() for line in listing.splitlines()}
    assert not packages & {"tensorflow", "keras", "scikit-learn", "matplotlib", "scipy"}
    arguments = ("gas", "a.csv", "--target", "a", "--out", "a.bundle")
    result = run_cli(offline_installation / "bin/edge-train", *arguments, status=2, cwd=tmp_path)
    assert "needs TensorFlow" in result.stderr


@pytest.mark.parametrize("demo", list_plugins("simulator"))
def test_wheel_runs_demo(offline_installation, demo, tmp_path):
    command = (offline_installation / "bin/edge-run", "--demo", demo, "--duration", 5)
    events = parse_events(run_cli(*command, cwd=tmp_path).stdout)
    assert {event["model"].partition("@")[0] for event in events if "model" in event} == {demo}


def test_wheel_reports_real_arrivals_from_pseudo_terminal(offline_installation, tmp_path):
    assert_reports_brp_arrivals(offline_installation, tmp_path)


def test_git_installation_reports_real_arrivals_from_pseudo_terminal(tmp_path):
    find_program("git")
    if not (ROOT / ".git").exists():
        skip_or_fail("needs a git checkout")
    venv = tmp_path / "venv"
    run_program(sys.executable, "-m", "venv", venv)
    run_program(venv / "bin/pip", "install", "--no-compile", f"git+file://{ROOT}")
    assert_reports_brp_arrivals(venv, tmp_path)
    shutil.rmtree(venv)
