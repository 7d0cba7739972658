"""Convert decoded blocks to chunks: assign channel names, a rate and times, and insert gaps."""

import logging
import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from vedette_hw.errors import InputError
from vedette_hw.protocols.columns import Columns, resolve_columns
from vedette_hw.protocols.wire import Block, WireProtocol
from vedette_hw.signal import Chunk, Fault, Floats, Gap, Item, SignalSpec
from vedette_hw.source import SourceOptions
from vedette_hw.timing import board_clock
from vedette_hw.timing.board_clock import BoardClock
from vedette_hw.timing.clock import ClockReading, DisciplinedClock, FreeClock
from vedette_hw.timing.rate_meter import RateMeter
from vedette_hw.timing.time_column import parse_time_unit_s

log = logging.getLogger(__name__)

RATE_TOLERANCE = 0.1  # the largest relative difference at which two rates count as equal
_MAX_CLOCK_JUMP_S = 86_400  # a larger jump means that a live board's clock was set


class TimingSource(NamedTuple):
    rate_hz: float
    board_clock: BoardClock | None = None
    is_measured: bool = False


class _LastRow(NamedTuple):
    time_s: float
    arrival: ClockReading


class Timeline:
    """Buffers the first rows until the rate is known. `live` is False for a capture file."""

    def __init__(self, protocol: WireProtocol, options: SourceOptions, live: bool = True) -> None:
        self._protocol, self._options, self._live = protocol, options, live
        self._block_layout: tuple[tuple[str, ...] | None, int] | None = None
        self._columns = Columns(())
        self._meter = RateMeter()
        self._buffered: list[tuple[Block, ClockReading, str | None]] = []
        self._timing: TimingSource | None = None
        self._clock = FreeClock(0.0)
        self._row_count, self._board_s = 0, 0.0
        self._last_row: _LastRow | None = None
        self._outage: str | None = None

    @property
    def rate_hz(self) -> float | None:
        return self._timing.rate_hz if self._timing else None

    def get_expected_interval_s(self) -> float | None:
        """Return the expected time between rows, or None if it is not known yet."""
        rate_hz = self.rate_hz or self._protocol.nominal_rate_hz
        return 1 / rate_hz if rate_hz else self._meter.get_max_interval_s()

    def add(self, block: Block, arrival: ClockReading) -> list[Item]:
        items = self._update_columns(block, arrival)
        outage, self._outage = self._outage, None
        if self._timing:
            items += self._assign_times(self._timing, block, arrival, outage)
            clock_item = (
                None if self._outage else self._clock.record_arrival(self._board_s, arrival)
            )
            return [*items, clock_item] if clock_item else items
        self._buffered.append((block, arrival, outage))
        self._meter.add(block.lost_rows + len(block.values), arrival.monotonic_s)
        return items + self._release_buffered(self._select_timing(is_final=False))

    def begin_outage(self, reason: str) -> list[Item]:
        """Put one gap before the next rows. Repeated calls keep the first `reason`."""
        items = self._flush(is_forced=False)
        if self._last_row or self._buffered:
            self._outage = self._outage or reason
        self._meter = RateMeter()
        return items

    def close(self, now: ClockReading) -> list[Item]:
        items = self._flush(is_forced=True)
        if self._outage and self._last_row:
            start_s = self._last_row.time_s
            items.append(Gap(start_s, start_s + self._get_elapsed_s(now), self._outage))
        self._outage = None
        return items

    def _update_columns(self, block: Block, arrival: ClockReading) -> list[Item]:
        layout = (block.names, block.values.shape[1])
        if layout == self._block_layout:
            return []
        self._block_layout, previous = layout, self._columns
        if (columns := resolve_columns(block, self._options.channels)) == previous:
            return []
        if columns.error and not self._live:
            raise InputError(columns.error)
        items = self._flush(is_forced=True)
        self._columns = columns
        if columns.error:
            items.append(Fault(arrival.wall_s, "channels", columns.error))
        if self._last_row:
            reason = f"The stream's columns changed to {', '.join(columns.channels)}."
            items.append(Fault(self._last_row.time_s, "channels", reason))
            self._outage = self._outage or reason
            if (len(previous.channels), previous.time_index) != (
                len(columns.channels),
                columns.time_index,
            ):
                self._timing, self._meter = None, RateMeter()  # the rate may have changed too
        return items

    def _flush(self, is_forced: bool) -> list[Item]:
        items: list[Item] = []
        if self._buffered:
            timing = self._select_timing(is_final=True)
            if timing is None and is_forced:
                if not self._live:
                    raise InputError("The capture has no usable time column: give --rate.")
                log.warning("Too few samples to measure the rate, so 1 Hz is assumed: give --rate.")
                timing = TimingSource(1.0)
            items = self._release_buffered(timing)
        if self._timing and self._timing.board_clock and self._last_row:
            no_rows = np.empty((0, len(self._columns.channels) + 1))
            items += self._assign_times(
                self._timing, Block(no_rows), self._last_row.arrival, None, is_final=True
            )
        return items

    def _select_timing(self, is_final: bool) -> TimingSource | None:
        if self._options.rate_hz:
            return TimingSource(self._options.rate_hz)
        measured_hz = (
            self._meter.estimate_rate_hz() if is_final or self._meter.has_converged() else None
        )
        if (index := self._columns.time_index) is not None:
            first = self._buffered[: board_clock.ROWS_FOR_SPACING]
            ticks = np.concatenate([block.values[:, index] for block, _, _ in first])
            spacing = board_clock.estimate_tick_spacing(ticks, is_final or measured_hz is not None)
            if spacing is None:
                return None
            if spacing > 0 and (unit_s := self._infer_unit_s(ticks, spacing, measured_hz)):
                rate_hz = float(f"{1 / (spacing * unit_s):.6g}")
                return TimingSource(rate_hz, BoardClock(spacing, unit_s))
        nominal_hz = self._protocol.nominal_rate_hz
        if measured_hz and (not nominal_hz or abs(measured_hz / nominal_hz - 1) < RATE_TOLERANCE):
            return TimingSource(measured_hz, is_measured=True)
        if nominal_hz and measured_hz:
            log.warning(
                "Samples arrive at %.4g Hz but are timed at %s's nominal %g Hz: give --rate if "
                "that is wrong.",
                *(measured_hz, self._protocol.name, nominal_hz),
            )
        if nominal_hz and (measured_hz or is_final or not self._live):
            return TimingSource(nominal_hz)
        return None

    def _infer_unit_s(
        self, ticks: Floats, spacing: float, measured_hz: float | None
    ) -> float | None:
        return (
            parse_time_unit_s(self._columns.time_name)
            or board_clock.infer_posix_unit_s(float(np.nanmax(ticks)))
            or (board_clock.infer_unit_from_rate_s(spacing, measured_hz) if measured_hz else None)
        )

    def _release_buffered(self, timing: TimingSource | None) -> list[Item]:
        if timing is None:
            return []
        log.debug(
            "Timing the samples at %g Hz (measured: %s, time column: %s).",
            *(timing.rate_hz, timing.is_measured, timing.board_clock is not None),
        )
        self._timing, buffered, self._buffered = timing, self._buffered, []
        block, first, _ = buffered[0]
        start_s, period_s = 0.0, 1 / timing.rate_hz
        if timing.is_measured and not any(outage for _, _, outage in buffered[1:]):
            start_s = first.wall_s - self._meter.estimate_first_latency_s()
        elif self._live:
            start_s = first.wall_s - (self._options.backlog_s or block.held_rows * period_s)
        self._row_count, self._board_s = 0, -period_s
        if self._live and (timing.is_measured or timing.board_clock):
            tolerance = math.inf if timing.is_measured else RATE_TOLERANCE
            self._clock = DisciplinedClock(start_s, first, period_s, tolerance)
        else:
            self._clock = FreeClock(start_s)
        items: list[Item] = []
        for block, arrival, outage in buffered:
            items += self._assign_times(timing, block, arrival, outage)
        return items

    def _assign_times(
        self,
        timing: TimingSource,
        block: Block,
        arrival: ClockReading,
        outage: str | None,
        is_final: bool = False,
    ) -> list[Item]:
        rows, index, period_s = block.values, self._columns.time_index, 1 / timing.rate_hz
        breaks: dict[int, tuple[float | None, str]] = {}  # by row index: duration if known, reason
        if timing.board_clock and index is not None:
            rows, steps_s = timing.board_clock.compute_steps_s(rows, index, is_final)
            is_jump = (steps_s < 0) | (steps_s > board_clock.JUMP_PERIODS * period_s)
            breaks = {
                int(row): self._describe_jump(float(steps_s[row]))
                for row in np.flatnonzero(is_jump)
            }
            board_s = self._board_s + np.cumsum(np.where(is_jump, period_s, steps_s))
        else:
            board_s = np.arange(self._row_count, self._row_count + len(rows)) / timing.rate_hz
        if not len(rows):
            self._outage = self._outage or outage
            return []
        if outage:
            breaks[0] = (None, outage)
        elif block.lost_rows:
            breaks[0] = ((block.lost_rows + 1) * period_s, "The sensor's counter skipped samples.")
        self._row_count, self._board_s = self._row_count + len(rows), float(board_s[-1])
        samples = rows if index is None else np.delete(rows, index, axis=1)
        protocol = self._protocol
        channels = self._columns.channels
        scales = (protocol.counts_per_pa,) * len(channels) if protocol.counts_per_pa else None
        spec = SignalSpec(
            channels, timing.rate_hz, protocol.unit, protocol.application, counts_per_pa=scales
        )
        items: list[Item] = []
        for start, end in pairwise(sorted({0, *breaks, len(rows)})):
            if start in breaks and self._last_row:
                length_s, reason = breaks[start]
                length_s = max(length_s or self._get_elapsed_s(arrival), period_s)
                resumed_s = self._last_row.time_s + length_s
                self._clock.set_reference(float(board_s[start]), resumed_s)
                items.append(Gap(self._last_row.time_s, resumed_s, reason))
            times_s = self._clock.to_posix_times(board_s[start:end])
            items.append(Chunk(spec, samples[start:end], times_s))
            self._last_row = _LastRow(float(times_s[-1]), arrival)
        return items

    def _describe_jump(self, step_s: float) -> tuple[float | None, str]:
        if step_s < 0:
            return None, "The board's clock went back, as it does at a reset."
        is_plausible = not self._live or step_s < _MAX_CLOCK_JUMP_S
        return step_s if is_plausible else None, f"The board's clock jumped by {step_s:.4g} s."

    def _get_elapsed_s(self, now: ClockReading) -> float:
        return now.monotonic_s - self._last_row.arrival.monotonic_s if self._last_row else 0.0
