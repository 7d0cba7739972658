"""The interface and results that the single-channel and array detectors share."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from vedette_edge.apps.infrasound.single_channel.arrivals import Arrival
from vedette_edge.apps.infrasound.status import DetectorStatus as DetectorStatus
from vedette_hw.signal import Chunk, Fault, Recovery


@dataclass(frozen=True)
class Direction:
    """Errors are one standard deviation."""

    back_azimuth_deg: float
    back_azimuth_error_deg: float
    trace_velocity_m_s: float
    trace_velocity_error_m_s: float
    f_statistic: float


class ElementPeak(NamedTuple):
    """The largest absolute pressure above `Stages.background_hz`, at the source's rate."""

    peak: float
    time_s: float


@dataclass(frozen=True, eq=False)
class Detection:
    key: str  # the same while it is open and when it closes
    onset_s: float
    end_s: float
    arrival: Arrival  # its strongest part
    band_hz: tuple[float, float]
    elements: tuple[str, ...]
    direction: Direction | None = None
    is_steady: bool = False
    is_masked: bool = False  # a louder wave leaks into its beam, so it is not classified
    # By channel, during `arrival`. An array's `arrival.peak` is the beam's, which is lower.
    element_peaks: Mapping[str, ElementPeak] = field(default_factory=dict)


type DetectorResult = Detection | DetectorStatus | Fault | Recovery


class Detector(Protocol):
    # The required block length; only the block before `finish` may be shorter. None allows any.
    block_rows: int | None

    def push(self, block: Chunk) -> list[DetectorResult]: ...

    def finish(self) -> list[DetectorResult]: ...

    def get_open_detections(self) -> list[Detection]:
        """Return the same objects for as long as the detections are unchanged."""
