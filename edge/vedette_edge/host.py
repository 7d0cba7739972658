"""The host's clock synchronisation state and CPU temperature."""

import ctypes
from contextlib import suppress
from pathlib import Path

_TIME_ERROR = 5  # adjtimex(2): the clock is not synchronised
_TIMEX_BYTES = 512  # more than any platform's struct timex
_libc = ctypes.CDLL(None)


def is_clock_synced() -> bool | None:
    """Return whether NTP or GPS disciplines the kernel clock, or None if that is unknown."""
    if not hasattr(_libc, "adjtimex"):
        return None
    state: int = _libc.adjtimex(ctypes.create_string_buffer(_TIMEX_BYTES))  # all zero: read only
    return None if state < 0 else state != _TIME_ERROR


def read_temperature_c() -> float | None:
    with suppress(OSError, ValueError):
        return int(Path("/sys/class/thermal/thermal_zone0/temp").read_text()) / 1000
    return None
