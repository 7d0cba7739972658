"""Align timestamped packets of several channels into one signal."""

import math
import time
from dataclasses import dataclass, replace

import numpy as np

from vedette_hw.signal import Chunk, Fault, Floats, Gap, Item, SignalSpec
from vedette_hw.source import SourceHealth
from vedette_hw.sources.outage import OutageTracker
from vedette_hw.timing.joiner import RATE_TOLERANCE, Joiner, StreamBuffer

MAX_CHANNELS = 64
STALL_S = 5.0
FIRST_PACKET_TIMEOUT_S = 30.0  # a digitizer sends a packet only when it is full
SETTLE_S = 1.0  # wait after a new channel appears, for further ones
GRACE_S = 3.0  # time allowed for a lagging channel to catch up
_MAX_CLOCK_REGRESSION_S = 60.0
_MAX_BUFFERED_ROWS = 1 << 20


@dataclass(eq=False)
class _Channel:
    buffer: StreamBuffer
    advanced_at_s: float  # monotonic time of the last packet with new samples
    max_packet_s: float = 0.0  # duration of the longest packet
    packet_count: int = 0
    behind_since_s: float | None = None
    is_absent: bool = False

    def get_stall_timeout_s(self) -> float:
        return STALL_S + 2 * self.max_packet_s

    def is_stalled(self, now_s: float) -> bool:
        return now_s - self.advanced_at_s >= self.get_stall_timeout_s()


class PacketStream:
    """Emits a row once every channel has it. A stalled or lagging channel is filled with NaN."""

    def __init__(
        self,
        device: str,
        names: tuple[str, ...] | None,
        timing_error_s: float = 0.0,
        counts_per_pa: float | None = None,
    ) -> None:
        self.rejects = 0
        self.stall_hint = "check that the digitizer is sending to it"
        self._device, self._names = device, names
        self._timing_error_s, self._counts_per_pa = timing_error_s, counts_per_pa
        self._channels: dict[str, _Channel] = {}
        self._joiner: Joiner | None = None
        self._changed_at_s: float | None = None
        self._opened_at_s = time.monotonic()
        self._outage = OutageTracker()
        self._is_integer = True
        self._sample_count = 0
        self._pending_faults: list[Item] = []

    def add(self, name: str, start_s: float, rate_hz: float, values: Floats) -> None:
        now_s, channel = time.monotonic(), self._channels.get(name)
        if channel is None and len(self._channels) >= MAX_CHANNELS:
            self.rejects += 1
            return
        times_s = start_s + np.arange(len(values)) / rate_hz
        if channel is None or not math.isclose(
            channel.buffer.rate_hz, rate_hz, rel_tol=RATE_TOLERANCE
        ):
            channel = self._channels[name] = _Channel(StreamBuffer(rate_hz), now_s)
            self._changed_at_s = now_s
        elif times_s[-1] < channel.buffer.last_s and channel.is_stalled(now_s):
            channel.buffer.clear()  # only earlier times arrive, so the buffered ones were wrong
            reason = f"The clock of {name} went back; sample times follow it."
            self._pending_faults.append(Fault(time.time(), "clock", reason, self._get_label(name)))
        if channel.buffer.row_count > _MAX_BUFFERED_ROWS:
            channel.buffer.clear()
        previous_end_s = channel.buffer.last_s
        self._is_integer = self._is_integer and np.array_equal(values, np.rint(values))
        channel.buffer.add(times_s, values[:, None] / (self._counts_per_pa or 1))
        if channel.buffer.last_s > previous_end_s:
            channel.advanced_at_s, channel.packet_count = now_s, channel.packet_count + 1
            channel.max_packet_s = max(channel.max_packet_s, len(values) / rate_hz)

    def drain_items(self) -> list[Item]:
        now_s, channels = time.monotonic(), self._channels.values()
        items, self._pending_faults = self._pending_faults, []
        active_channels = [channel for channel in channels if not channel.is_stalled(now_s)]
        if not active_channels:
            if not self._outage.what and (
                channels or now_s - self._opened_at_s > FIRST_PACKET_TIMEOUT_S
            ):
                items += self._outage.insert_gap(self._align_rows(math.inf))
                reason = f"{self._device} has sent no new pressure samples: {self.stall_hint}."
                items += self._outage.begin_outage("stalled", reason)
            return items
        if self._changed_at_s is not None and (
            now_s - self._changed_at_s < SETTLE_S
            or all(channel.packet_count < 2 for channel in active_channels)
        ):
            return items
        has_resumed = any(channel.advanced_at_s > self._opened_at_s for channel in active_channels)
        if self._outage.what and not has_resumed:
            return items
        items += self._handle_clock_regression(active_channels) + self._mark_absent(
            active_channels, now_s
        )
        rate_hz = min(channel.buffer.rate_hz for channel in channels)
        buffers = [channel.buffer for channel in channels if not channel.is_absent]
        ends_s = (
            buffer.last_s - buffer.compute_margin_s(rate_hz) * (len(channels) > 1)
            for buffer in buffers
        )
        return items + self._outage.insert_gap(self._align_rows(min(ends_s, default=-math.inf)))

    def report_disconnect(self, reason: str) -> list[Item]:
        """Begin an outage. Incomplete rows stay buffered until the connection is restored."""
        items = self.drain_items()
        self._opened_at_s = time.monotonic()
        return items + self._outage.begin_outage("unplugged", reason)

    def close(self) -> list[Item]:
        return self._pending_faults + self._outage.close(self._align_rows(math.inf))

    def get_health(self, protocol: str) -> SourceHealth:
        state = self._outage.what or ("running" if self._sample_count else "listening")
        rate_hz = self._joiner.spec.rate_hz if self._joiner else None
        return SourceHealth(
            self._device, state, protocol, None, rate_hz, self._sample_count, self.rejects
        )

    def _handle_clock_regression(self, active_channels: list[_Channel]) -> list[Item]:
        """Restart the timeline if all channels are far behind the rows already emitted."""
        latest_s = max(channel.buffer.last_s for channel in active_channels)
        if not self._joiner or latest_s > self._joiner.last_s - _MAX_CLOCK_REGRESSION_S:
            return []
        self._joiner.last_s = -math.inf
        for channel in set(self._channels.values()) - set(active_channels):
            channel.buffer.clear()
        return self._outage.begin_outage("stalled", f"The times from {self._device} went back.")

    def _mark_absent(self, active_channels: list[_Channel], now_s: float) -> list[Item]:
        latest_s = sorted(channel.buffer.last_s for channel in active_channels)[
            len(active_channels) // 2
        ]
        faults: list[Item] = []
        for name, channel in self._channels.items():
            lag_s = latest_s - channel.buffer.last_s
            if lag_s < channel.get_stall_timeout_s() and channel in active_channels:
                channel.behind_since_s = None
                emitted_s = self._joiner.last_s if self._joiner else -math.inf
                channel.is_absent &= channel.buffer.last_s < min(emitted_s, latest_s)
            elif channel.behind_since_s is None:
                channel.behind_since_s = now_s
            elif now_s - channel.behind_since_s > GRACE_S and not channel.is_absent:
                channel.is_absent = True
                reason = f"{name} is silent or late, so the rest go on without it: check its link."
                faults.append(Fault(time.time(), "stalled", reason, self._get_label(name)))
        return faults

    def _get_labels(self) -> dict[str, str]:
        codes = sorted(self._channels)
        names = self._names if self._names and len(self._names) == len(codes) else codes
        return dict(zip(codes, names, strict=True))

    def _get_label(self, name: str) -> str:
        return self._get_labels()[name]

    def _align_rows(self, until_s: float) -> list[Chunk | Gap]:
        if self._changed_at_s is not None:
            self._changed_at_s, self._joiner = None, self._create_joiner()
        items = self._joiner.drain_until(until_s) if self._joiner else []
        self._sample_count += sum(len(item) for item in items if isinstance(item, Chunk))
        return items

    def _create_joiner(self) -> Joiner:
        labels = self._get_labels()
        buffers = [self._channels[name].buffer for name in labels]
        spec = SignalSpec(
            tuple(labels.values()),
            min(buffer.rate_hz for buffer in buffers),
            "counts" if self._is_integer else None,
            "infrasound",
            timing_error_s=self._timing_error_s if len(buffers) > 1 else 0.0,
        )
        if self._counts_per_pa:
            spec = replace(spec, unit="Pa", counts_per_pa=(self._counts_per_pa,) * len(buffers))
        if self._names and self._names != spec.channels:
            reason = (
                f"--channels gives {len(self._names)} names but {self._device} has so far sent "
                f"{', '.join(labels)}: give one name for each, in that order."
            )
            self._pending_faults.append(Fault(time.time(), "channels", reason))
        joiner = Joiner(spec, buffers, "Packets were lost.")
        joiner.last_s = self._joiner.last_s if self._joiner else -math.inf
        return joiner
