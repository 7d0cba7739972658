"""`edge-ctl install`."""

import argparse
import logging
import os
import pwd
import subprocess
import sys
import sysconfig
from pathlib import Path

import msgspec

from vedette_edge.config import BoxConfig, list_paths
from vedette_edge.deploy import layout
from vedette_edge.deploy.account import list_device_groups, list_device_paths, try_command
from vedette_edge.deploy.unit import render_sysusers, render_udev_rules, render_unit
from vedette_edge.store.datadir import DataDir
from vedette_hw.errors import InputError, VedetteError
from vedette_hw.util.files import write_durably
from vedette_hw.util.paths import PathKind

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="only write the files, under this directory"
    )
    parser.set_defaults(is_install=True)


def run(arguments: argparse.Namespace, config: BoxConfig, data: DataDir) -> None:
    devices = list_device_paths(config)
    if arguments.config is None:
        raise InputError(f"The service needs a config: write {layout.CONFIG}, or give --config.")
    if config.input or config.duration or not (devices or config.demo):
        raise InputError(f"Give {arguments.config} a device, and no input or duration.")
    root = arguments.out or layout.get_system_root()
    config_path = arguments.config.resolve()
    default_directory = layout.prefix_root(layout.get_system_root(), layout.DATA)
    directory = data.root.resolve() if config.data_dir else default_directory
    files = _render_files(config, config_path, directory, devices)
    if arguments.out:
        _write_files(root, files)
    else:
        _install_service(root, files, config_path, directory, config)
    written = [str(layout.prefix_root(root, path)) for path in files]
    if arguments.json:
        report = {"files": written, "data_dir": str(directory), "started": not arguments.out}
        print(msgspec.json.encode(report).decode())
    else:
        print("\n".join(f"Wrote {path}" for path in written))
        if not arguments.out:
            print("The service runs, and starts at boot. Next: sudo edge-ctl doctor")


def _find_script(name: str) -> Path:
    path = Path(sysconfig.get_path("scripts"), name)
    if not path.exists():
        raise InputError(f"There is no {path}: install Vedette in a virtual environment.")
    return path


def _render_files(
    config: BoxConfig, config_path: Path, directory: Path, devices: list[str]
) -> dict[Path, str]:
    rules, absent = render_udev_rules(devices)
    for device in absent:
        log.warning("%s is absent and gets no udev rule: plug it in and install again.", device)
    input_paths = [Path(sys.executable), Path(__file__), *list_paths(config, PathKind.INPUT_FILE)]
    commands = (*config.alarm_command, *config.fault_command)
    names = (*devices, *commands, config.updates and config.updates.repository)
    input_paths += [Path(name) for name in names if name and name.startswith("/")]
    record = layout.ServiceRecord(config=str(config_path), data_dir=str(directory))
    return {
        layout.ACCOUNT: render_sysusers(list_device_groups(devices)),
        layout.UNIT: render_unit(
            _find_script("edge-run"),
            config_path,
            directory,
            input_paths,
            list_paths(config, PathKind.OUTPUT_DIRECTORY),
        ),
        layout.RULES: rules,
        layout.RECORD: msgspec.json.encode(record).decode(),
    }


def _write_files(root: Path, files: dict[Path, str]) -> None:
    for path, text in files.items():
        write_durably(layout.prefix_root(root, path), text.encode())
        layout.prefix_root(root, path).chmod(0o644)


def _install_service(
    root: Path, files: dict[Path, str], config_path: Path, directory: Path, config: BoxConfig
) -> None:
    if os.geteuid():
        raise InputError("Installing needs root: use sudo, or --out DIR to see the files.")
    if not layout.prefix_root(root, Path("/run/systemd/system")).is_dir():
        raise InputError("systemd does not run here: use --out DIR to write the files alone.")
    _write_files(root, {layout.ACCOUNT: files[layout.ACCOUNT]})
    _run_system_command("systemd-sysusers", layout.prefix_root(root, layout.ACCOUNT))
    account, input_files = pwd.getpwnam(layout.USER), list_paths(config, PathKind.INPUT_FILE)
    _set_config_permissions(
        layout.prefix_root(root, layout.CONFIG.parent), [config_path, *input_files], account
    )
    _check_service_access([config_path, *input_files])
    _assign_data_directory(directory, account)
    for output in list_paths(config, PathKind.OUTPUT_DIRECTORY):
        _prepare_output_directory(output, account)
    _write_files(root, files)
    if not (link := layout.prefix_root(root, layout.COMMAND)).exists():
        link.parent.mkdir(parents=True, exist_ok=True)
        link.unlink(missing_ok=True)  # it may dangle
        link.symlink_to(_find_script("edge-ctl"))
    _run_system_command("udevadm", "control", "--reload")
    _run_system_command("udevadm", "trigger", "--subsystem-match=tty")
    _run_system_command("systemctl", "daemon-reload")
    _run_system_command("systemctl", "enable", layout.UNIT.name)
    log.info("Starting; the first start compiles kernels, which can take minutes.")
    _run_system_command("systemctl", "restart", layout.UNIT.name)


def _set_config_permissions(
    config_directory: Path, paths: list[Path], account: pwd.struct_passwd
) -> None:
    """They may hold secrets, so the service can read them and other users cannot."""
    for path in map(Path.resolve, paths):
        if path.is_relative_to(config_directory.resolve()) and path.is_file():
            os.chown(path, -1, account.pw_gid)
            path.chmod(0o640)


def _check_service_access(paths: list[Path]) -> None:
    if not try_command(_find_script("edge-run"), "--version", user=layout.USER):
        raise InputError(
            f"The user {layout.USER} cannot run {_find_script('edge-run')}: install Vedette and "
            "its Python outside home directories, as scripts/install-box does."
        )
    for path in paths:
        if not try_command("test", "-r", path, user=layout.USER):
            raise InputError(
                f"The user {layout.USER} cannot read {path}: put it in {layout.CONFIG.parent}."
            )


def _assign_data_directory(directory: Path, account: pwd.struct_passwd) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    contents = [path for path in directory.iterdir() if path.name != "lost+found"]
    if (
        contents
        and not DataDir(directory).events.exists()
        and directory.stat().st_uid != account.pw_uid
    ):
        raise InputError(f"{directory} holds other files: give the service a separate data_dir.")
    if not try_command("test", "-x", directory.parent, user=layout.USER):
        raise InputError(
            f"The user {layout.USER} cannot access {directory}: choose another data_dir."
        )
    # Each level is opened through its parent, since the service could plant a link in its path.
    for _, subdirectories, names, parent in os.fwalk(directory.resolve()):
        for name in (".", *subdirectories, *names):
            os.chown(name, account.pw_uid, account.pw_gid, dir_fd=parent, follow_symlinks=False)
    directory.chmod(0o750)


def _prepare_output_directory(directory: Path, account: pwd.struct_passwd) -> None:
    if not directory.exists():
        directory.mkdir(parents=True)
        os.chown(directory, account.pw_uid, account.pw_gid)
    if not try_command("test", "-w", directory, user=layout.USER):
        raise InputError(
            f"The user {layout.USER} cannot write to {directory}: name a new directory."
        )


def _run_system_command(*command: str | Path) -> None:
    if subprocess.run(command, stdout=sys.stderr).returncode:
        arguments = " ".join(map(str, command))
        raise VedetteError(
            f"`{arguments}` failed: see `journalctl -u vedette` and `edge-ctl doctor`."
        )
