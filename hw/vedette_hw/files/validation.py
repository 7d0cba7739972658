"""Reject out-of-range times and rates before arithmetic on them overflows."""

from collections.abc import Iterable, Iterator

from vedette_hw.errors import InputError
from vedette_hw.signal import Chunk, Gap, Item

MIN_RATE_HZ, MAX_RATE_HZ = 1e-9, 1e9
_MIN_TIME_S, _MAX_TIME_S = -6e10, 2.5e11  # within the years 1 to 9999 of `datetime`


def check_time_and_rate(name: object, first_s: float, last_s: float, rate_hz: float = 1.0) -> None:
    prefix = f"{name} states an impossible time or rate"
    for time_s in (first_s, last_s):
        if not _MIN_TIME_S < time_s < _MAX_TIME_S:
            raise InputError(
                f"{prefix} ({time_s:g} s is outside [{_MIN_TIME_S:g}, {_MAX_TIME_S:g}]): "
                "export it again."
            )
    if not MIN_RATE_HZ <= rate_hz <= MAX_RATE_HZ:
        raise InputError(
            f"{prefix} ({rate_hz:g} Hz is outside [{MIN_RATE_HZ:g}, {MAX_RATE_HZ:g}]): "
            "export it again."
        )


def validate_items(name: object, items: Iterable[Item]) -> Iterator[Item]:
    for item in items:
        if isinstance(item, Gap):
            check_time_and_rate(name, item.start_s, item.end_s)
        elif isinstance(item, Chunk) and len(item):
            check_time_and_rate(name, item.times_s[0], item.times_s[-1], item.spec.rate_hz)
        yield item
