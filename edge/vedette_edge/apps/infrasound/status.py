"""What a detector can do at present."""

from dataclasses import dataclass, field

WARM_UP_REASON = "The detector is measuring the background."


@dataclass(frozen=True)
class DetectorStatus:
    """What a detector can do from `time_s` on. Statuses that differ only in time are equal.

    A detector returns one at every change, and with the first samples after a `finish`.
    """

    time_s: float = field(compare=False)
    no_detection_reason: str | None = None
    no_bearing_reason: str | None = None
    is_warm_up: bool = False  # `no_detection_reason` is expected, and ends by itself
    unusable_channels: frozenset[str] = frozenset()  # they do not measure the pressure


class StatusFilter:
    """Passes the statuses that differ from the previous one."""

    def __init__(self) -> None:
        self.status: DetectorStatus | None = None

    def push(self, status: DetectorStatus) -> list[DetectorStatus]:
        if status == self.status:
            return []
        self.status = status
        return [status]

    def reset(self) -> None:
        self.status = None
