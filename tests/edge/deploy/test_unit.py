import argparse
import json
import os
import pwd
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from outputs_support import open_bare_box, publish_events
from support import find_program, run_cli, skip_or_fail
from vedette_edge.cli.ctl import install
from vedette_edge.config import load_config
from vedette_edge.deploy import layout, unit
from vedette_edge.deploy.account import apply_service_defaults, try_command
from vedette_edge.store.datadir import DataDir
from vedette_hw.errors import InputError

BY_ID = "/dev/serial/by-id/usb-FTDI_FT232R_A50285BI-if00-port0"


@pytest.fixture(scope="module")
def staged_root(tmp_path_factory):
    root = tmp_path_factory.mktemp("staged")
    config = root / "my box.toml"
    config.write_text(f'device = "{BY_ID}"\ndata_dir = "my data"')
    run_cli("edge-ctl", "install", "--config", config, "--out", root)
    return root


def test_systemd_accepts_the_unit_and_finds_it_hardened(staged_root):
    path, analyze = layout.prefix_root(staged_root, layout.UNIT), find_program("systemd-analyze")
    verified = subprocess.run([analyze, "verify", path], capture_output=True, text=True)
    assert (verified.returncode, verified.stdout + verified.stderr) == (0, "")
    exposure = [analyze, "security", "--offline=true", "--threshold=30", path]
    assert subprocess.run(exposure, capture_output=True).returncode == 0
    lines = path.read_text().splitlines()
    assert {"Type=notify", "User=vedette", "Restart=always", "StartLimitIntervalSec=0"} <= {*lines}
    assert f'ReadWritePaths="{staged_root}/my data"' in lines


def test_account_is_created_with_serial_port_access(staged_root):
    if os.geteuid():
        pytest.skip("systemd-sysusers needs root")
    subprocess.run([find_program("systemd-sysusers"), f"--root={staged_root}"], check=True)
    assert "nologin" in (staged_root / "etc/passwd").read_text()
    groups = [line.split(":") for line in (staged_root / "etc/group").read_text().splitlines()]
    assert [group[3] for group in groups if group[0] == "dialout"] == ["vedette"]


def test_rules_name_only_the_configured_devices(monkeypatch):
    ports = [SimpleNamespace(device=f"/dev/ttyUSB{n}", vid=0x403, pid=n) for n in (70, 71)]
    monkeypatch.setattr(unit, "comports", lambda: ports)
    devices = ["/dev/ttyUSB70", BY_ID, "/dev/ttyAMA0", "/dev/ttyACM70", "udp://127.0.0.1:1"]
    text, absent = unit.render_udev_rules(devices)
    usb, link, built_in = text.splitlines()[1:]
    assert 'ATTRS{idVendor}=="0403", ATTRS{idProduct}=="0046", ENV{ID_MM_DEVICE_IGNORE}="1"' in usb
    assert f'SYMLINK=="{BY_ID.removeprefix("/dev/")}"' in link
    assert 'KERNEL=="ttyAMA0"' in built_in
    assert absent == ["/dev/ttyACM70"]


def test_protocol_prefix_does_not_hide_port_from_udev(tmp_path):
    config = tmp_path / "box.toml"
    config.write_text(f'device = ["ze08:/dev/ttyAMA0", "lines@9600:{BY_ID}"]')
    run_cli("edge-ctl", "install", "--config", config, "--out", tmp_path)
    _, built_in, link = layout.prefix_root(tmp_path, layout.RULES).read_text().splitlines()
    assert 'KERNEL=="ttyAMA0"' in built_in
    assert BY_ID.removeprefix("/dev/") in link


@pytest.mark.parametrize("name", ["a\nUser=root", "50%", "$HOME", 'a"b'])
def test_a_path_that_systemd_would_misread_is_refused(name):
    with pytest.raises(InputError, match="misread"):
        unit.render_unit(Path("/opt/edge-run"), Path("/etc/box.toml"), Path("/srv", name), [])


def test_home_directories_are_hidden_unless_needed():
    paths = Path("/opt/edge-run"), Path("/etc/box.toml"), Path("/srv/box")
    assert "ProtectHome=yes" in unit.render_unit(*paths, [])
    assert "ProtectHome=read-only" in unit.render_unit(*paths, [Path("/home/pi/m.bundle")])


@pytest.fixture
def system(monkeypatch):
    """A temporary root. The service's user is `nobody`, and system commands are recorded."""
    if os.geteuid():
        pytest.skip("installing needs root")
    try:
        account = pwd.getpwnam("nobody")
    except KeyError:
        skip_or_fail("needs the user nobody")
    with tempfile.TemporaryDirectory() as directory:
        root, calls = Path(directory), []
        root.chmod(0o755)
        for path in ("run/systemd/system", "etc/vedette"):
            (root / path).mkdir(parents=True)
        config = layout.prefix_root(root, layout.CONFIG)
        config.write_text(f'device = "{BY_ID}"')
        monkeypatch.setenv("VEDETTE_SYSTEM_ROOT", directory)
        monkeypatch.setattr(layout, "USER", "nobody")
        monkeypatch.setattr(install, "_run_system_command", lambda *command: calls.append(command))
        monkeypatch.setattr(install, "_find_script", lambda name: Path("/bin/true"))
        data = layout.prefix_root(root, layout.DATA)
        yield SimpleNamespace(root=root, calls=calls, config=config, data=data, uid=account.pw_uid)


def install_service(data_dir=None):
    arguments = argparse.Namespace(config=None, is_install=True, out=None, json=True)
    apply_service_defaults(arguments)
    config = load_config(arguments.config, {"data_dir": str(data_dir)} if data_dir else {})
    install.run(arguments, config, DataDir(Path(data_dir or "unused")))


def test_install_starts_a_service_that_can_read_its_config(system):
    install_service()
    install_service()
    assert system.calls[-2:] == [
        ("systemctl", verb, "vedette.service") for verb in ("enable", "restart")
    ]
    assert try_command("test", "-r", system.config, "-a", "-w", system.data, user="nobody")
    assert not try_command("test", "-w", system.config, user="nobody")
    assert system.config.stat().st_mode & 0o007 == 0


def test_install_refuses_what_the_service_could_not_use(system, monkeypatch):
    (private := system.root / "private").mkdir(0o700)
    (private / "password").touch()
    with pytest.raises(InputError, match="holds other files"):
        install_service(private)
    assert private.stat().st_uid == 0
    mqtt = f'[mqtt]\nhost = "h"\nusername = "u"\npassword_file = "{private}/password"'
    system.config.write_text(f'device = "{BY_ID}"\n{mqtt}')
    with pytest.raises(InputError, match=r"cannot read .*password"):
        install_service()
    (private / "edge-run").symlink_to("/bin/true")
    monkeypatch.setattr(install, "_find_script", lambda name: private / name)
    with pytest.raises(InputError, match="cannot run"):
        install_service()
    assert not layout.prefix_root(system.root, layout.UNIT).exists()


def test_commands_find_service_and_preserve_file_ownership(system):
    with open_bare_box(system.root) as box:
        (event_id,) = publish_events(box)
    install_service(box.data.root)
    assert (
        json.loads(run_cli("edge-ctl", "status", "--json").stdout)["last_event"]["id"] == event_id
    )
    (private := system.root / "private").mkdir(0o700)
    script = f"""
from pathlib import Path
from vedette_edge.deploy.account import switch_to_owner, try_command
switch_to_owner(Path("{box.data.root}"))
Path("{box.data.root}/new").touch()
Path("{private}/export.csv").touch()
assert not try_command("test", "-w", "{private}")
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    assert {path.stat().st_uid for path in box.data.root.rglob("*")} == {system.uid}


def test_unit_makes_output_directories_writable(tmp_path):
    config = tmp_path / "box.toml"
    config.write_text('device = "/srv/sweeps"\n[radar]\nmasks_dir = "/srv/masks"')
    run_cli("edge-ctl", "install", "--config", config, "--out", tmp_path / "out")
    lines = next(tmp_path.rglob("vedette.service")).read_text().splitlines()
    (writable,) = [line for line in lines if line.startswith("ReadWritePaths")]
    assert writable.endswith(' "/srv/masks"')
    assert "sweeps" not in writable
