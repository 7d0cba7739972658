"""Several ports as one source, on a common clock."""

import logging
import math
import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from vedette_hw.protocols.wire import load_wire_protocol
from vedette_hw.signal import Chunk, Fault, Floats, Gap, Item
from vedette_hw.source import SourceHealth, SourceOptions
from vedette_hw.sources.multiport.columns import assign_channel_names, merge_specs
from vedette_hw.sources.multiport.port_reader import PortReader
from vedette_hw.sources.outage import OutageTracker
from vedette_hw.sources.serial.identity import is_pseudo_terminal
from vedette_hw.timing.board_clock import JUMP_PERIODS
from vedette_hw.timing.joiner import Joiner, StreamBuffer
from vedette_hw.timing.resample import MIN_WAVEFORM_RATE_HZ
from vedette_hw.timing.skew import SkewEstimator
from vedette_hw.util.plugins import list_plugins

log = logging.getLogger(__name__)

_READ_INTERVAL_S = 0.1
_INITIAL_SKEW_S = 0.03  # soon accumulated by rates that were measured over two seconds
_MAX_SKEW_S = 0.5
_MIN_REPLAY_SPEED = 1.25


class MultiportSource:
    """Emits a row once every port has it. A port that is in an outage is filled with NaN.

    With `options.rate_hz` the ports are aligned by sample count, and one whose arrivals drift from
    the first port's by more than `_MAX_SKEW_S` is shifted back.
    """

    can_wait = False

    def __init__(self, readers: Sequence[PortReader], options: SourceOptions) -> None:
        self._readers, self._options = readers, options
        self._names = assign_channel_names([None] * len(readers), options.channels)
        self._joiner: Joiner | None = None
        self._is_spec_stale = False
        self._skew = SkewEstimator(0.0 if options.rate_hz else _INITIAL_SKEW_S)
        self._outage = OutageTracker()
        self._first_sample: tuple[float, float] | None = None  # sample time, arrival time
        self._can_be_replay = all(
            is_pseudo_terminal(reader.source.get_health().device) for reader in readers
        )
        self._sample_count = 0

    def read(self) -> list[Item]:
        time.sleep(_READ_INTERVAL_S)
        faults = self._drain_readers()
        active_readers = [reader for reader in self._readers if not reader.outage]
        if not active_readers:
            what = self._readers[0].outage or "stalled"
            if not self._outage.what:
                faults += self._outage.insert_gap(self._align_rows(math.inf))
                reason = "None of the sensor's ports sends samples."
                faults += self._outage.begin_outage(what, reason)
            return faults
        specs = [reader.spec for reader in active_readers if reader.spec]
        if len(specs) < len(active_readers) or self._get_timing_error_s() is None:
            return faults
        rate_hz = next(reader.spec for reader in self._readers if reader.spec).rate_hz
        until_s = min(
            reader.buffer.last_s - reader.buffer.compute_margin_s(rate_hz)
            for reader in active_readers
        )
        return faults + self._outage.insert_gap(self._align_rows(until_s))

    def close(self) -> list[Item]:
        for reader in self._readers:
            reader.stop()
        for reader in self._readers:
            reader.join()
        return self._drain_readers() + self._outage.close(self._align_rows(math.inf))

    def get_health(self) -> SourceHealth:
        healths = [reader.source.get_health() for reader in self._readers]
        protocols = dict.fromkeys(health.protocol for health in healths if health.protocol)
        return replace(
            healths[0],
            device=", ".join(health.device for health in healths),
            state=self._outage.what or ("running" if self._sample_count else "listening"),
            protocol=", ".join(protocols) or None,
            samples=self._sample_count,
            rejects=sum(health.rejects for health in healths),
        )

    def _drain_readers(self) -> list[Item]:
        faults: list[tuple[int, Fault]] = []
        for port, reader in enumerate(self._readers):
            for item, arrival_s in reader.drain_items():
                if isinstance(item, Chunk):
                    self._add_chunk(port, item, arrival_s)
                elif isinstance(item, Fault):
                    reader.outage = item.what if item.is_outage else reader.outage
                    faults.append((port, item))
                elif not reader.outage and reader.spec:
                    lost_rows = (
                        round((item.end_s - item.start_s) * (self._options.rate_hz or 0)) - 1
                    )
                    reader.row_count += max(0, lost_rows)
                    faults.append((port, Fault(item.start_s, "gap", item.reason)))
            if reader.outage:
                self._skew.reset_port(port)
        self._correct_skew()
        items: list[Item] = list(self._rebuild_spec()) if self._is_spec_stale else []
        for port, fault in faults:
            items.append(replace(fault, channel=fault.channel or ", ".join(self._names[port])))
        return items

    def _add_chunk(self, port: int, chunk: Chunk, arrival_s: float) -> None:
        reader, spec, times_s = self._readers[port], chunk.spec, chunk.times_s
        is_counted = bool(self._options.rate_hz) and not reader.has_timestamps
        if is_counted:
            spec = replace(spec, rate_hz=self._get_nominal_rate_hz(reader))
        if spec != reader.spec:
            reader.spec, self._is_spec_stale = spec, True
            reader.buffer = StreamBuffer(spec.rate_hz, len(spec.channels), JUMP_PERIODS)
        self._first_sample = self._first_sample or (float(chunk.times_s[0]), arrival_s)
        if is_counted:
            times_s = self._compute_times_from_count(reader, len(chunk), arrival_s)
        reader.outage = None
        reader.buffer.add(times_s, chunk.samples)
        self._skew.record_arrival(port, float(times_s[-1]), arrival_s)

    def _get_nominal_rate_hz(self, reader: PortReader) -> float:
        """`--rate` applies to the first port. Another kind of sensor keeps its nominal rate."""
        name = reader.source.get_health().protocol
        first_name = self._readers[0].source.get_health().protocol
        nominal_hz = None
        if name and name != first_name and name in list_plugins("protocol"):
            protocol = load_wire_protocol(name)
            is_same_kind = first_name is None and protocol.application == "infrasound"
            nominal_hz = None if is_same_kind else protocol.nominal_rate_hz
        return float(nominal_hz or self._options.rate_hz or 1)

    def _compute_times_from_count(
        self, reader: PortReader, row_count: int, arrival_s: float
    ) -> Floats:
        assert self._first_sample
        offsets_s = (
            np.arange(reader.row_count, reader.row_count + row_count) / reader.buffer.rate_hz
        )
        reader.row_count += row_count
        if reader.outage and not self._is_replay():
            latency_s = min(
                self._skew.latencies_s.values(),
                default=self._first_sample[1] - self._first_sample[0],
            )
            reader.start_s = arrival_s - latency_s - float(offsets_s[-1])
        elif reader.start_s is None:
            reader.start_s = self._first_sample[0]
        return reader.start_s + offsets_s

    def _is_replay(self) -> bool:
        """Return True for playback faster than real time, whose arrival times mean nothing."""
        if not (self._can_be_replay and self._first_sample and self._options.rate_hz):
            return False
        played_s = max(reader.row_count / reader.buffer.rate_hz for reader in self._readers)
        return played_s > _MIN_REPLAY_SPEED * (time.monotonic() - self._first_sample[1]) + 1

    def _correct_skew(self) -> None:
        period_s = max(1 / reader.buffer.rate_hz if reader.spec else 0 for reader in self._readers)
        if self._is_replay() or not self._skew.end_window(time.monotonic(), 3 * period_s):
            return
        latencies_s = self._skew.latencies_s
        for port, latency_s in latencies_s.items():
            reader, skew_s = self._readers[port], latency_s - latencies_s[min(latencies_s)]
            if reader.start_s is not None and abs(skew_s) > max(_MAX_SKEW_S, 2 * period_s):
                log.debug("Shifting the times of port %d by %.3f s.", port + 1, skew_s)
                reader.start_s += skew_s

    def _get_timing_error_s(self) -> float | None:
        """Return the timing error between the ports, or None before its first estimate."""
        specs = [reader.spec for reader in self._readers if reader.spec]
        if all(reader.has_timestamps for reader in self._readers):
            return max(spec.timing_error_s for spec in specs)
        if specs[0].rate_hz < MIN_WAVEFORM_RATE_HZ:  # only bearings need an accurate estimate
            return max(1 / spec.rate_hz for spec in specs)
        return 0.0 if self._is_replay() else self._skew.error_s or None

    def _rebuild_spec(self) -> list[Fault]:
        specs, channel_names = [reader.spec for reader in self._readers], self._options.channels
        self._names, self._is_spec_stale = assign_channel_names(specs, channel_names), False
        spec, previous_joiner = merge_specs(specs, self._names), self._joiner
        for reader, names in zip(self._readers, self._names, strict=True):
            if not reader.spec:
                reader.buffer = StreamBuffer(spec.rate_hz, len(names))
        buffers = [reader.buffer for reader in self._readers]
        self._joiner = Joiner(spec, buffers, "No port sent samples.")
        self._joiner.last_s = previous_joiner.last_s if previous_joiner else -math.inf
        if not channel_names or channel_names == spec.channels or None in specs:
            return []
        reason = (
            f"--channels gives {len(channel_names)} names but the ports send {len(spec.channels)} "
            "columns in all: give one name for each."
        )
        return [Fault(time.time(), "channels", reason)]

    def _align_rows(self, until_s: float) -> list[Chunk | Gap]:
        if not (joiner := self._joiner):
            return []
        error_s = self._get_timing_error_s()
        joiner.spec = replace(
            joiner.spec, timing_error_s=_MAX_SKEW_S if error_s is None else error_s
        )
        if not self._sample_count and (runs := self._readers[0].buffer.runs):
            joiner.start_s = float(runs[0].times_s[0])  # so that the first port is not resampled
        items = joiner.drain_until(until_s)
        self._sample_count += sum(len(item) for item in items if isinstance(item, Chunk))
        for reader in self._readers:
            reader.ahead_rows = (
                reader.buffer.row_count if reader.buffer.last_s > until_s + 60 else 0
            )
        return items
