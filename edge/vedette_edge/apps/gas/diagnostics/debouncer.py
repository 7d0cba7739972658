"""Hysteresis in time, for a condition that is evaluated repeatedly."""


class Debouncer:
    """Changes state after a number of consecutive inputs that contradict it."""

    def __init__(self, activation_count: int, recovery_count: int, is_active: bool = False) -> None:
        self._required_counts = {True: activation_count, False: recovery_count}
        self._streak = 0
        self.is_active = is_active

    @property
    def is_idle(self) -> bool:
        return not self.is_active and not self._streak

    def update(self, is_faulty: bool) -> bool:
        """Return True if this input changes `is_active`."""
        self._streak = self._streak + 1 if is_faulty != self.is_active else 0
        if self._streak < self._required_counts[is_faulty]:
            return False
        self.is_active, self._streak = is_faulty, 0
        return True
