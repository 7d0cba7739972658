"""Finds an amplitude onset in an array's first seconds, before its background is known."""

import math

from vedette_edge.apps.infrasound.coincidence import CoincidenceDetector
from vedette_edge.apps.infrasound.detection import Detection, DetectorResult
from vedette_edge.apps.infrasound.settings import Stages
from vedette_hw.signal import Chunk, SignalSpec


class StartUpTrigger:
    """Without it, an early arrival would be learned as the background and never be detected."""

    def __init__(self, stages: Stages, spec: SignalSpec) -> None:
        self._detector = CoincidenceDetector(stages, spec)
        self._onset_s, self._end_s = math.inf, -math.inf

    @property
    def is_ready(self) -> bool:
        status = self._detector.get_status()
        return status is not None and status.no_detection_reason is None

    def push(self, block: Chunk) -> None:
        results: list[DetectorResult] = self._detector.push(block)
        for result in (*results, *self._detector.get_open_detections()):
            if isinstance(result, Detection):
                self._onset_s, self._end_s = result.onset_s, result.end_s

    def finish(self) -> None:
        self._detector.finish()
        self._onset_s, self._end_s = math.inf, -math.inf

    def has_arrival_between(self, start_s: float, end_s: float) -> bool:
        return self._onset_s <= end_s and start_s <= self._end_s
