"""Detection without a bearing: a coincidence trigger on one or more channels."""

from operator import attrgetter

from vedette_edge.apps.infrasound.detection import Detection, DetectorResult, ElementPeak
from vedette_edge.apps.infrasound.settings import Stages
from vedette_edge.apps.infrasound.single_channel.arrivals import (
    Arrival,
    ArrivalFinder,
    FinderResult,
)
from vedette_edge.apps.infrasound.status import DetectorStatus, StatusFilter
from vedette_hw.signal import Chunk, SignalSpec

COINCIDENCE_WINDOW_S = 9.0  # the travel time of sound over 3 km
NO_BEARING_REASON = "A bearing needs three or more elements with positions and one clock."


class CoincidenceDetector:
    """Reports an arrival on the reference channel if most live channels triggered with it."""

    def __init__(self, stages: Stages, spec: SignalSpec) -> None:
        self._specs = [spec.of_columns([column]) for column in range(len(spec.channels))]
        self._finders = [ArrivalFinder(stages, channel_spec) for channel_spec in self._specs]
        self._channels = spec.channels
        self._band_hz = stages.trigger_low_hz, stages.high_hz
        self.block_rows = round(spec.rate_hz) if len(spec.channels) > 1 else None
        self._last_arrivals: list[Arrival | None] = [None] * len(spec.channels)
        self._channel_statuses: dict[int, DetectorStatus] = {}
        self._statuses = StatusFilter()
        self._live_columns, self._reference_column = [0], 0
        self._first_s: float | None = None
        self._serial = 0
        self._open_detection: Detection | None = None

    def push(self, block: Chunk) -> list[DetectorResult]:
        if self._first_s is None:
            self._first_s = float(block.times_s[0])
        results = [
            finder.push(Chunk(spec, block.samples[:, column : column + 1], block.times_s))
            for column, (finder, spec) in enumerate(zip(self._finders, self._specs, strict=True))
        ]
        return self._merge_results(results)

    def finish(self) -> list[DetectorResult]:
        results = self._merge_results([finder.finish() for finder in self._finders])
        self._channel_statuses.clear()
        self._statuses.reset()
        return results

    def get_status(self) -> DetectorStatus | None:
        """Return the status that was last reported since `finish`."""
        return self._statuses.status

    def get_open_detections(self) -> list[Detection]:
        arrival = self._finders[self._reference_column].get_open_arrival()
        if not (arrival and self._open_detection and self._open_detection.arrival is arrival):
            self._open_detection = self._confirm_arrival(arrival) if arrival else None
        return [self._open_detection] if self._open_detection else []

    def _merge_results(self, results: list[list[FinderResult]]) -> list[DetectorResult]:
        for column, items in enumerate(results):
            for item in items:
                if isinstance(item, Arrival):
                    self._last_arrivals[column] = item
        merged: list[DetectorResult] = []
        has_new_status = False
        for column, items in enumerate(results):
            for item in items:
                if isinstance(item, DetectorStatus):
                    self._channel_statuses[column], has_new_status = item, True
                    if len(results) == 1:  # its block has any length, so it may hold many changes
                        merged += self._report_status()
                elif not isinstance(item, Arrival):
                    merged.append(item)
                elif column == self._reference_column:
                    detection = self._confirm_arrival(item)
                    merged += [detection] if detection else []
                    self._serial += 1
        alive = [column for column, finder in enumerate(self._finders) if finder.is_alive]
        self._live_columns = alive or self._live_columns
        if self._reference_column not in self._live_columns:
            self._reference_column = self._live_columns[0]
        return [*merged, *self._report_status()] if has_new_status else merged

    def _report_status(self) -> list[DetectorStatus]:
        """One working channel is enough to detect, so the best channel sets the status."""
        statuses = self._channel_statuses.values()
        best = min(
            statuses, key=lambda status: (bool(status.no_detection_reason), not status.is_warm_up)
        )
        return self._statuses.push(
            DetectorStatus(
                max(status.time_s for status in statuses),
                best.no_detection_reason,
                NO_BEARING_REASON,
                best.is_warm_up,
                frozenset(name for status in statuses for name in status.unusable_channels),
            )
        )

    def _confirm_arrival(self, arrival: Arrival) -> Detection | None:
        peaks = {}
        for column in self._live_columns:
            is_reference = column == self._reference_column
            if found := arrival if is_reference else self._find_coincident_arrival(column, arrival):
                peaks[self._channels[column]] = ElementPeak(found.peak, found.peak_s)
        if 2 * len(peaks) <= len(self._live_columns):
            return None
        return Detection(
            f"trigger {self._first_s} {self._serial}",
            arrival.onset_s,
            arrival.end_s,
            arrival,
            self._band_hz,
            tuple(peaks),
            element_peaks=peaks,
        )

    def _find_coincident_arrival(self, column: int, arrival: Arrival) -> Arrival | None:
        candidates = [
            other
            for other in (self._finders[column].get_open_arrival(), self._last_arrivals[column])
            if other
            and other.onset_s <= arrival.end_s + COINCIDENCE_WINDOW_S
            and other.end_s >= arrival.onset_s - COINCIDENCE_WINDOW_S
        ]
        return max(candidates, key=attrgetter("peak"), default=None)
