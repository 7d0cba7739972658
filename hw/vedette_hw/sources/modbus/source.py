"""Modbus devices as a live source, polled at a fixed rate."""

import math
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np

from vedette_hw.errors import InputError
from vedette_hw.signal import Chunk, Fault, Gap, Item, SignalSpec
from vedette_hw.source import SourceDriver, SourceHealth, SourceOptions
from vedette_hw.sources.modbus.connection import ModbusBus, PollResult
from vedette_hw.sources.throughput import ThroughputMonitor
from vedette_hw.timing.clock import ClockReading, DisciplinedClock
from vedette_hw.util.latch import Latch

STALL_S = 5.0
STALL_PERIODS = 5
_READ_TIMEOUT_S = 0.2
_MAX_RATE_HZ = 100.0
_GAS_UNITS = ("_ppm", "_ppb", "_mg_m3", "_ug_m3")


class ModbusSource:
    """Opens a serial port for Modbus RTU, or `modbus://host:port` or `tcp://host:port` for TCP.

    A tick is the index of a poll period. Polls run in a thread, since a reply can be slow.
    """

    can_wait = False

    def __init__(self, device: str, options: SourceOptions) -> None:
        rate_hz = 1.0 if options.rate_hz is None else options.rate_hz
        if not 0 < rate_hz <= _MAX_RATE_HZ:
            raise InputError(
                f"modbus cannot poll at {rate_hz:g} Hz: give --rate in (0, {_MAX_RATE_HZ:g}]."
            )
        self._device, self._bus = device, ModbusBus(device, options)
        channels = tuple(self._bus.registers.channels)
        # Modbus carries no units, so only a channel's name identifies a gas sensor.
        is_gas = any(name.lower().endswith(_GAS_UNITS) for name in channels)
        self._spec = SignalSpec(channels, rate_hz, application="gas" if is_gas else None)
        self._stall_ticks = max(STALL_PERIODS, math.ceil(STALL_S * rate_hz))
        start = ClockReading.now()
        self._start_s = start.monotonic_s
        self._clock = DisciplinedClock(start.wall_s, start, 1 / rate_hz, tolerance=math.inf)
        self._throughput, self._rejects = ThroughputMonitor(device, SourceOptions()), 0
        self._state = "listening"
        self._outage: str | None = None
        self._last_tick, self._last_time_s = -1, math.nan  # of the latest sample
        self._last_value_ticks = dict.fromkeys(channels, -1)
        self._channel_faults = Latch()
        self._closing, self._worker = threading.Event(), ThreadPoolExecutor(1, "modbus")
        self._next_poll = self._worker.submit(self._poll_at_tick, 0)

    def read(self) -> list[Item]:
        if not wait([self._next_poll], _READ_TIMEOUT_S).done:
            return []
        tick, poll_time, poll = self._next_poll.result()
        self._next_poll = self._worker.submit(self._poll_at_tick, tick + 1)
        return self._process_poll(tick, poll_time, poll)

    def close(self) -> list[Item]:
        self._closing.set()
        self._worker.shutdown()
        self._bus.close()
        outage, self._outage = self._outage, None
        if outage and self._last_tick >= 0:
            return [Gap(self._last_time_s, max(self._last_time_s, time.time()), outage)]
        return []

    def get_health(self) -> SourceHealth:
        throughput, baud = self._throughput, None if "://" in self._device else self._bus.baud
        return SourceHealth(
            self._device,
            self._state,
            "modbus",
            baud,
            throughput.measured_hz,
            throughput.sample_count,
            self._rejects,
        )

    def _poll_at_tick(self, tick: int) -> tuple[int, ClockReading, PollResult | None]:
        rate_hz = self._spec.rate_hz
        is_closing = self._closing.wait(self._start_s + tick / rate_hz - time.monotonic())
        poll_time = ClockReading.now()
        tick = max(tick, int((poll_time.monotonic_s - self._start_s) * rate_hz))
        return tick, poll_time, None if is_closing else self._bus.poll()

    def _process_poll(
        self, tick: int, poll_time: ClockReading, poll: PollResult | None
    ) -> list[Item]:
        if poll is None:
            remedy = (
                "it will be reopened when it is back" if self._bus.find_device else "start again"
            )
            reason = f"{self._device} was unplugged: {remedy}."
            return self._report_outage("unplugged", reason, poll_time)
        self._rejects += poll.failed_requests
        if poll.values:
            items = self._build_chunk(tick, poll_time, poll)
            return items + self._detect_channel_faults(tick, poll_time, poll)
        if tick - self._last_tick <= self._stall_ticks:
            return []
        first_error = next(iter(poll.errors.values()))
        return self._report_outage("stalled", f"On {self._device}, {first_error}.", poll_time)

    def _report_outage(self, what: str, reason: str, poll_time: ClockReading) -> list[Item]:
        if self._state == what:
            return []
        self._state, self._outage = what, self._outage or what
        self._throughput.reset_window()
        return [Fault(poll_time.wall_s, what, reason)]

    def _build_chunk(self, tick: int, poll_time: ClockReading, poll: PollResult) -> list[Item]:
        """Missed polls become rows of NaN, or a gap if they exceed the stall timeout."""
        spec, missed_count = self._spec, tick - self._last_tick - 1
        outage = self._outage or ("stalled" if missed_count > self._stall_ticks else None)
        first_tick = tick if outage or self._last_tick < 0 else tick - missed_count
        times_s = self._clock.to_posix_times(np.arange(first_tick, tick + 1) / spec.rate_hz)
        samples = np.full((len(times_s), len(spec.channels)), np.nan)
        samples[-1] = [poll.values.get(name, np.nan) for name in spec.channels]
        items: list[Item] = [Chunk(spec, samples, times_s)]
        if outage and self._last_tick >= 0:
            items.insert(0, Gap(self._last_time_s, float(times_s[0]), outage))
        if outage:
            self._last_value_ticks = dict.fromkeys(spec.channels, tick)
        self._state, self._outage = "running", None
        self._last_tick, self._last_time_s = tick, float(times_s[-1])
        self._throughput.add(1, 0, spec.rate_hz, poll_time.monotonic_s)
        clock_item = self._clock.record_arrival(tick / spec.rate_hz, poll_time)
        return [*items, clock_item] if clock_item else items

    def _detect_channel_faults(
        self, tick: int, poll_time: ClockReading, poll: PollResult
    ) -> list[Item]:
        self._last_value_ticks |= dict.fromkeys(poll.values, tick)
        for name in poll.values:
            self._channel_faults.clear(name)
        faults: list[Item] = []
        for name, error in poll.errors.items():
            is_stalled = tick - self._last_value_ticks[name] > self._stall_ticks
            if is_stalled and self._channel_faults.activate(name):
                reason = f"{name} has no value, as {error}."
                faults.append(Fault(poll_time.wall_s, "unanswered", reason, name))
        return faults


DRIVER = SourceDriver(ModbusSource, application="gas")
