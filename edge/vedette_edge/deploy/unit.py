"""The text of the systemd unit, the service's account and the udev rule."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from serial.tools.list_ports import comports

from vedette_edge.deploy import layout
from vedette_hw.errors import InputError

_HEADER = "# Written by `edge-ctl install`, which overwrites it."
_HOME_DIRECTORIES = ("/home", "/root", "/run/user")

_UNIT = """\
{header} Add to it with `systemctl edit vedette`.
[Unit]
Description=Vedette field instrument
After=network.target
RequiresMountsFor={data}
StartLimitIntervalSec=0

[Service]
Type=notify
ExecStart={program} --config {config} --data-dir {data}
# The first start compiles kernels.
TimeoutStartSec=20min
TimeoutStopSec=90
WatchdogSec=180
Restart=always
RestartSec=10
# The store has the events. A copy in the journal would wear the card.
StandardOutput=null
StandardError=journal
SyslogIdentifier=vedette

User={user}
UMask=0027
CacheDirectory={cache.name}
Environment=NUMBA_CACHE_DIR={cache}
ReadWritePaths={writable}

# Left out: PrivateDevices hides serial ports, MemoryDenyWriteExecute stops numba, and
# ProtectClock also forbids asking whether the clock is synchronised.
CapabilityBoundingSet=
NoNewPrivileges=yes
ProtectSystem=strict
ProtectHome={protect_home}
PrivateTmp=yes
ProtectControlGroups=yes
ProtectHostname=yes
ProtectKernelLogs=yes
ProtectKernelModules=yes
ProtectKernelTunables=yes
ProtectProc=invisible
LockPersonality=yes
RemoveIPC=yes
RestrictAddressFamilies=AF_UNIX AF_INET AF_INET6 AF_NETLINK
RestrictNamespaces=yes
RestrictRealtime=yes
RestrictSUIDSGID=yes
SystemCallArchitectures=native
SystemCallFilter=@system-service adjtimex clock_adjtime
SystemCallErrorNumber=EPERM

[Install]
WantedBy=multi-user.target
"""


def render_unit(
    program: Path, config: Path, data: Path, inputs: Iterable[Path], outputs: Iterable[Path] = ()
) -> str:
    """The service must also be able to read `inputs`, and write to the directories `outputs`."""
    writable = [data, *outputs]
    paths = [
        form for path in (program, config, *writable, *inputs) for form in (path, path.resolve())
    ]
    needs_home = any(path.is_relative_to(home) for path in paths for home in _HOME_DIRECTORIES)
    return _UNIT.format(
        header=_HEADER,
        program=_format_path(program),
        config=_format_path(config),
        data=_format_path(data),
        writable=" ".join(map(_format_path, writable)),
        user=layout.USER,
        cache=layout.CACHE,
        protect_home="read-only" if needs_home else "yes",
    )


def render_sysusers(groups: Iterable[str]) -> str:
    """In the format of sysusers.d."""
    members = [f"m {layout.USER} {group}" for group in groups]
    return "\n".join([_HEADER, f'u {layout.USER} - "Vedette" {layout.DATA}', *members, ""])


def render_udev_rules(devices: Iterable[str]) -> tuple[str, list[str]]:
    """Return the rules, and the ports that get no rule because they are not plugged in."""
    matches = {
        device: _build_udev_match(device) for device in devices if device.startswith("/dev/")
    }
    rules = [
        f'ACTION!="remove", {match}, ENV{{ID_MM_DEVICE_IGNORE}}="1", ENV{{ID_MM_PORT_IGNORE}}="1"'
        for match in dict.fromkeys(filter(None, matches.values()))
    ]
    absent = [name for name, match in matches.items() if not match and not Path(name).exists()]
    return "\n".join([_HEADER, *rules, ""]), absent


def _build_udev_match(device: str) -> str | None:
    path = os.path.realpath(device)
    if usb := next((port for port in comports() if port.device == path and port.vid), None):
        product = f'ATTRS{{idVendor}}=="{usb.vid:04x}", ATTRS{{idProduct}}=="{usb.pid:04x}"'
        return f'SUBSYSTEMS=="usb", {product}'
    if link := re.fullmatch(r"/dev/(serial/by-\w+/[\w#+.:=@-]+)", device):
        return f'SUBSYSTEM=="tty", SYMLINK=="{link[1]}"'
    # A USB port's number may later belong to a real modem. A built-in port's name is fixed.
    if built_in := re.fullmatch(r"/dev/(tty(?!USB|ACM)\w+)", path):
        return f'SUBSYSTEM=="tty", KERNEL=="{built_in[1]}"'
    return None


def _format_path(path: Path) -> str:
    if re.search(r"""["'\\$%]""", str(path)) or not str(path).isprintable():
        raise InputError(
            f"systemd would misread the path {str(path)!r}: choose one without quotes, \\, $ or %."
        )
    return f'"{path}"'
