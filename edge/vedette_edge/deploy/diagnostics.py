"""The checks of `edge-ctl doctor`. None opens a port or writes to the store."""

import os
import shutil
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Literal

import msgspec

from vedette_edge import host
from vedette_edge.alarms.status import assess_stored_health
from vedette_edge.config import BoxConfig, SensorConfig, list_paths
from vedette_edge.deploy import layout
from vedette_edge.deploy.account import list_device_groups, list_device_paths, try_command
from vedette_edge.deploy.probe import list_unsatisfiable_rules, verify_model
from vedette_edge.events import format_iso_time, parse_iso_time
from vedette_edge.health import Status, read_status_file
from vedette_edge.models.slot import ModelSlot
from vedette_edge.station.health_text import format_status, iter_alarm_messages
from vedette_edge.store.database.schema import connect
from vedette_edge.store.datadir import DataDir
from vedette_edge.store.owned_files import FileScanner
from vedette_edge.store.quota import RESERVE_BYTES
from vedette_hw.errors import InputError, VedetteError
from vedette_hw.sources.serial.port import describe_port_users, format_port_list
from vedette_hw.util.paths import PathKind
from vedette_hw.util.plugins import list_plugins, load_plugin
from vedette_hw.util.subprocess_worker import Limits, SubprocessWorker, WorkerCrashError

MODEL_TIMEOUT_S = 1200
MAX_TEMPERATURE_C = 80  # a Pi starts to throttle
CLOCK_TOLERANCE_S = 300


class Check(msgspec.Struct, frozen=True):
    name: str
    verdict: Literal["ok", "warning", "failed"]
    detail: str
    remedy: str | None = None


class Diagnostics:
    def __init__(self, config: BoxConfig, data: DataDir, sensor_names: Sequence[str]) -> None:
        self._config, self._data, self._sensor_names = config, data, sensor_names
        self._last_health = read_status_file(data.status)
        self._is_running = False
        with suppress(OSError):  # the permissions check reports it
            self._is_running = data.is_running()
        self._live_health = self._last_health if self._is_running else None
        self.health = assess_stored_health(self._last_health, self._is_running, time.time())
        record = layout.read_service_record()
        self._is_service = record is not None and Path(record.data_dir) == data.root
        # The data directory, or its nearest existing ancestor.
        self._existing_directory = next(
            filter(os.path.exists, (data.root, *data.root.absolute().parents))
        )

    def run_checks(self) -> Iterator[Check]:
        checks = {
            "box": self.check_box,
            "health": self.check_health,
            "ports": self.check_ports,
            "permissions": self.check_permissions,
            "clock": self.check_clock,
            "disk": self.check_disk,
            "store": self.check_store,
            "outputs": self.check_outputs,
            "rules": self.check_rules,
            "model": self.check_model,
        }
        for name, run_check in checks.items():
            try:
                yield from run_check()
            except (OSError, VedetteError) as error:
                yield Check(name, "failed", str(error), "correct that and try again")

    def check_box(self) -> Iterator[Check]:
        if self._is_running:
            yield Check("box", "ok", f"running in {self._data.root}")
        elif self._is_service:
            yield Check(
                "box", "failed", "the service is not running", "see `journalctl -u vedette`"
            )
        else:
            yield Check("box", "ok", f"not running; its data directory is {self._data.root}")
        if (temperature_c := host.read_temperature_c() or 0) >= MAX_TEMPERATURE_C:
            yield Check("box", "warning", f"at {temperature_c:.0f} °C", "shade or cool it")

    def check_health(self) -> Iterator[Check]:
        """Any status but `ok` fails, unless no box has ever run in the data directory."""
        health = self.health
        if not self._is_running and not os.path.exists(self._data.status):  # noqa: PTH110
            yield Check("health", "warning", "no box has run here yet", "start it")
        elif health.status is Status.OK:
            yield Check("health", "ok", format_status(health))
        else:
            remedy = "correct that, or wait for a warm-up to end"
            remedy = remedy if self._is_running else "start the box"
            yield Check("health", "failed", format_status(health), remedy)
        for fault in health.active_faults:
            if fault.reason not in (health.reason or ""):
                detail = f"{fault.sensor} has the fault {fault.what}: {fault.reason}"
                yield Check("health", "warning", detail, "correct that")
        for message in iter_alarm_messages(health):
            yield Check("health", "warning", message, "check the site")

    def check_rules(self) -> Iterator[Check]:
        """Find the rules that the model or the source can never meet, without a running box."""
        sensors = [
            msgspec.structs.replace(sensor, model=sensor.model or self._config.demo)
            for sensor in self._config.sensors
        ]
        try:
            with self._create_worker() as worker:
                reasons = worker.call_function(list_unsatisfiable_rules, sensors, self._data.root)
        except Exception as error:  # the model check fails too, and names the cause
            yield Check("rules", "warning", f"not checked: {error}", "see the model check")
            return
        for reason in reasons:
            yield Check("rules", "failed", reason, "correct the config, and restart the box")
        if not reasons:
            yield Check("rules", "ok", "no rule is known to be unsatisfiable")

    def check_ports(self) -> Iterator[Check]:
        sensors = self._live_health.sensors if self._live_health else {}
        for name, sensor in sensors.items():
            detail = f"{name} is {sensor.state} on {sensor.device}"
            remedy = "check the sensor's power, cable and baud"
            if sensor.state == "running":
                yield Check("ports", "ok", detail)
            elif sensor.state == "listening":
                yield Check("ports", "warning", detail, remedy)
            else:
                yield Check("ports", "failed", detail, remedy)
        devices = list_device_paths(self._config)
        yield from map(self._check_port, devices)
        if not devices and not sensors and not self._config.demo:
            detail = f"no device is configured (serial ports here: {format_port_list()})"
            yield Check("ports", "warning", detail, "give --config")
        has_rules = layout.prefix_root(layout.get_system_root(), layout.RULES).exists()
        if devices and not has_rules and _is_process_running("ModemManager"):
            yield Check("ports", "warning", "ModemManager may grab ports", "run `edge-ctl install`")

    def _check_port(self, device: str) -> Check:
        path = Path(device).absolute()
        if "://" in device:
            return Check("ports", "ok", f"{device} is not a local port, and was not checked")
        if not path.exists():
            remedy = f"plug the sensor in, or choose another port (here: {format_port_list()})"
            return Check("ports", "failed", f"{device} does not exist", remedy)
        if not path.is_char_device() and not path.is_dir():
            return Check("ports", "failed", f"{device} is not a serial port", "correct `device`")
        if not try_command("test", "-r", path, "-a", "-x" if path.is_dir() else "-w", path):
            user = layout.USER if self._is_service else "$USER"
            remedy = (
                f"run `sudo usermod -aG {','.join(list_device_groups([device]))} {user}` and reboot"
            )
            return Check("ports", "failed", f"{device} may not be opened", remedy)
        if (
            not self._is_running
            and path.is_char_device()
            and "(pid " in (others := describe_port_users(device))
        ):
            detail = f"{device} is open in {others}"
            return Check("ports", "warning", detail, "stop that program if it reads the port")
        for link in Path("/dev/serial/by-id").glob("*"):
            if link.resolve() == path:
                detail = f"{device} may be another sensor after a reboot"
                return Check("ports", "warning", detail, f"use {link}")
        return Check("ports", "ok", f"{device} exists and may be opened")

    def check_permissions(self) -> Iterator[Check]:
        remedy = "run `sudo edge-ctl install`" if self._is_service else "check its path and owner"
        data = self._data
        outputs = [data.events, data.clips, data.recordings, data.sensors, data.root / "models"]
        requirements = [
            (path, "-w", "written")
            for path in (self._existing_directory, *outputs)
            if path.exists()
        ]
        requirements += [
            (path, "-r", "read") for path in list_paths(self._config, PathKind.INPUT_FILE)
        ]
        failures = [
            Check("permissions", "failed", f"{path} cannot be {verb}", remedy)
            for path, flag, verb in requirements
            if not try_command("test", flag, path.absolute())
        ]
        for key in ("alarm_command", "fault_command"):
            for program in getattr(self._config, key)[:1]:
                if not try_command("test", "-x", Path(shutil.which(program) or program).absolute()):
                    remedy = "give the program's full path, and make it executable"
                    failures.append(Check("permissions", "failed", f"{key} cannot run", remedy))
        yield from failures or [Check("permissions", "ok", "the box can access its files")]

    def check_clock(self) -> Iterator[Check]:
        now, remedy = format_iso_time(time.time()), "give the box NTP, GPS or a clock battery"
        last_report = self._last_health.time if self._last_health else now
        if parse_iso_time(last_report) - time.time() > CLOCK_TOLERANCE_S:
            yield Check("clock", "failed", f"{now} is before the box's last report", remedy)
        elif host.is_clock_synced():
            yield Check("clock", "ok", f"{now}, synchronised")
        else:
            yield Check("clock", "warning", f"{now}, not known to be synchronised", remedy)

    def check_disk(self) -> Iterator[Check]:
        free, used = (
            shutil.disk_usage(self._existing_directory).free,
            FileScanner(self._data).scan_files().total_bytes,
        )
        quota_mb = self._config.quota_mb
        detail = f"{free / 1e6:,.0f} MB free; {used / 1e6:,.0f} of {quota_mb:,.0f} MB of quota used"
        if free < RESERVE_BYTES / 2:
            yield Check("disk", "failed", detail, "delete other files, or use a larger card")
        elif free + used < quota_mb * 1e6:
            yield Check("disk", "warning", detail, "lower quota_mb, or make room")
        else:
            yield Check("disk", "ok", detail)

    def check_store(self) -> Iterator[Check]:
        path = self._data.events
        for corrupt_path in sorted(self._data.root.glob(f"{path.stem}-corrupt-*.db")):
            remedy = "salvage it with sqlite3's .recover, then delete it"
            yield Check("store", "warning", f"a corrupt store was moved to {corrupt_path}", remedy)
        if self._live_health and self._live_health.disk.store_failing:
            remedy = "check that the disk is writable and has free space"
            yield Check("store", "failed", "the box cannot write events", remedy)
        if not path.exists():
            yield Check("store", "ok", "no events yet")
            return
        try:
            with closing(connect(path, writing=False)) as db:
                (verdict,) = db.execute("PRAGMA quick_check(1)").fetchone()
        except sqlite3.Error as error:
            verdict = str(error)
        if verdict == "ok":
            yield Check("store", "ok", f"{path} passes SQLite's integrity check")
        else:
            remedy = "stop the box and move the file away: a new one is made"
            yield Check("store", "failed", f"{path}: {' '.join(verdict.split())}", remedy)

    def check_outputs(self) -> Iterator[Check]:
        for name, sink in (self._live_health.sinks if self._live_health else {}).items():
            detail = f"{name}: {sink.pending} pending, {sink.dropped} dropped"
            yield Check("outputs", "failed" if sink.error else "ok", detail, sink.error)

    def check_model(self) -> Iterator[Check]:
        configured = {sensor.name: sensor for sensor in self._config.sensors}
        models: list[str] = []
        for name in self._sensor_names:
            slot = ModelSlot(self._data.root.absolute(), name)
            if digest := slot.read_state().active.digest:
                models.append(str(slot.get_bundle_path(digest)))
            if model := configured.get(name, SensorConfig()).model or self._config.demo:
                models.append(model)
        names = list_plugins("application")
        built_in = [name for name in names if load_plugin("application", name).builtin]
        yield from map(self._check_known_answers, dict.fromkeys(models or built_in))

    def _create_worker(self) -> SubprocessWorker:
        environment = {"NUMBA_CACHE_DIR": str(layout.CACHE)} if self._is_service else {}
        return SubprocessWorker(Limits(timeout_s=MODEL_TIMEOUT_S), environment)

    def _check_known_answers(self, model: str) -> Check:
        try:
            with self._create_worker() as worker:
                title = worker.call_function(verify_model, model)
        except InputError as error:
            remedy = "replace the bundle, or run `edge-ctl rollback`"
            return Check("model", "failed", str(error), remedy)
        except Exception as error:  # a faulty installation can raise anything
            if isinstance(error, WorkerCrashError) and error.is_timeout:
                detail = f"{model} did not finish in {MODEL_TIMEOUT_S} s"
                return Check("model", "failed", detail, "check the box's load")
            remedy = "reinstall Vedette with scripts/install-box, on a 64-bit system"
            return Check("model", "failed", f"{model} crashed: {error}", remedy)
        return Check("model", "ok", f"{title} gives its known answers")


def _is_process_running(name: str) -> bool:
    for path in Path("/proc").glob("[0-9]*/comm"):
        with suppress(OSError):
            if path.read_bytes().strip() == name.encode():
                return True
    return False
