"""Run `alarm_command` and `fault_command`, with the event on their stdin."""

import logging
import os
import signal
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import override

import msgspec

from vedette_edge.events import Event, EventKind, parse_iso_time
from vedette_edge.sinks.base import DeliveryError, PermanentDeliveryError, Sink
from vedette_edge.sinks.outbox import OUTPUT_FAULT, run_outbox
from vedette_edge.sinks.stdout import sanitize_text
from vedette_edge.station.box import Box
from vedette_edge.store.database.journal import SequencedEvent

TIMEOUT_S = 30.0
MAX_EVENT_AGE_S = 600.0  # an alarm that could not be delivered sounds no siren after this long
MAX_LOG_LINE_BYTES = 4096

log = logging.getLogger(__name__)


def run_alarm_command_sink(box: Box) -> AbstractContextManager[None]:
    sink = _CommandSink(box, "alarm_command", box.config.alarm_command, {EventKind.ALARM})
    return run_outbox(box, sink.name, sink)


def run_fault_command_sink(box: Box) -> AbstractContextManager[None]:
    sink = _FaultCommandSink(box)
    return run_outbox(box, sink.name, sink)


class _CommandSink(Sink):
    """A command that fails after it has started is not repeated: it may have had side effects."""

    max_delivery_s = TIMEOUT_S
    receives_self_faults = False

    def __init__(self, box: Box, name: str, command: tuple[str, ...], kinds: set[str]) -> None:
        self.name = name
        self._box, self._command, self._kinds = box, command, kinds
        self._start_seq = box.store.last_seq  # of the last event of earlier runs

    @override
    def accepts_event(self, entry: SequencedEvent) -> bool:
        seq, event = entry
        return event["kind"] in self._kinds and (
            seq > self._start_seq or ("input" not in event and self._is_current(event))
        )

    @override
    def deliver_events(self, entries: list[SequencedEvent]) -> Iterator[int]:
        for seq, event in entries:
            self._run_command(event)
            yield seq

    def _is_current(self, event: Event) -> bool:
        """Return True if an event that an earlier run did not deliver still applies."""
        return _is_recent(event)

    def _get_environment(self) -> dict[str, str]:
        return dict(os.environ)

    def _run_command(self, event: Event) -> None:
        try:
            process = self._start_process()
        except (OSError, ValueError) as error:
            error_type = DeliveryError if _is_recent(event) else PermanentDeliveryError
            raise error_type(
                f"it cannot start ({getattr(error, 'strerror', error)}): give the program's full "
                "path, and each argument as an item of its own"
            ) from None
        with process:
            try:
                process.communicate(msgspec.json.encode(event) + b"\n", TIMEOUT_S)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                raise PermanentDeliveryError(
                    f"it was killed after {TIMEOUT_S:g} s: make it quicker"
                ) from None
        log.debug("%s exited with status %d for %s.", self.name, process.returncode, event["id"])
        if process.returncode:
            raise PermanentDeliveryError(
                f"it ended with status {process.returncode}: its output is in the log"
            )

    def _start_process(self) -> subprocess.Popen[bytes]:
        program, *arguments = self._command
        working_directory = _select_working_directory(arguments, self._box.data.root)
        environment = self._get_environment()
        # An inherited stderr that is full or closed would block the command, or kill it.
        read_descriptor, write_descriptor = os.pipe()
        threading.Thread(target=_log_output, args=(self.name, read_descriptor), daemon=True).start()
        try:
            return subprocess.Popen(
                [Path(program).absolute() if os.sep in program else program, *arguments],
                stdin=subprocess.PIPE,
                stdout=write_descriptor,
                stderr=write_descriptor,
                cwd=working_directory,
                env=environment,
                start_new_session=True,  # so that a timeout kills its children too
            )
        finally:
            os.close(write_descriptor)


class _FaultCommandSink(_CommandSink):
    """A relay needs the state of the whole box, since one recovery may leave other faults."""

    def __init__(self, box: Box) -> None:
        kinds: set[str] = {EventKind.FAULT, EventKind.RECOVERY}
        super().__init__(box, "fault_command", box.config.fault_command, kinds)

    @override
    def _is_current(self, event: Event) -> bool:
        is_active = (event.get("what"), event.get("channel")) in self._list_active_faults()
        return event["kind"] == EventKind.RECOVERY or is_active or _is_recent(event)

    @override
    def _get_environment(self) -> dict[str, str]:
        return {**os.environ, "VEDETTE_ACTIVE_FAULTS": str(len(self._list_active_faults()))}

    def _list_active_faults(self) -> list[tuple[str, str | None]]:
        """Omit this command's own fault, for whose recovery it does not run."""
        keys = ((fault.what, fault.channel) for fault in self._box.get_health().active_faults)
        return [key for key in keys if key != (OUTPUT_FAULT, self.name)]


def _is_recent(event: Event) -> bool:
    return time.time() - parse_iso_time(event["time"]) < MAX_EVENT_AGE_S


def _select_working_directory(arguments: list[str], data_directory: Path) -> Path | None:
    """Return None to inherit the box's working directory, or a writable one in its place.

    A service starts in a read-only `/`, and lgpio, gpiozero's back end, creates a FIFO in the
    working directory. It stays unchanged if an argument is a path relative to it.
    """
    is_writable = os.access(os.curdir, os.W_OK) and not Path().samefile(os.sep)
    has_relative_path = any(
        not argument.startswith(os.sep) and os.access(argument, os.F_OK) for argument in arguments
    )
    return None if is_writable or has_relative_path else data_directory


def _log_output(name: str, descriptor: int) -> None:
    with os.fdopen(descriptor, "rb") as pipe:
        for line in iter(partial(pipe.readline, MAX_LOG_LINE_BYTES), b""):
            log.info("%s: %s", name, sanitize_text(line.decode(errors="replace").rstrip()))
