"""Exponential back-off between retries."""

from dataclasses import dataclass

_MAX_DOUBLINGS = 64  # keeps the power finite in an outage of any length


@dataclass
class Backoff:
    """Delays that start at `initial_s` and double up to `max_s`."""

    initial_s: float
    max_s: float
    attempt_count: int = 0

    def get_next_delay_s(self) -> float:
        """Count one attempt, and return the delay before the next one."""
        delay_s = self.initial_s * 2.0 ** min(self.attempt_count, _MAX_DOUBLINGS)
        self.attempt_count += 1
        return min(delay_s, self.max_s)

    def reset(self) -> None:
        self.attempt_count = 0
