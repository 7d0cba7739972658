"""Recover a nominal sample rate from an imprecisely stored or measured one."""


def round_rate(rate_hz: float, tolerance: float) -> float:
    """Return the rate, or period, with the fewest digits within a relative `tolerance`."""
    for digits in range(12):
        for rounded_hz in (float(f"{rate_hz:.{digits}e}"), 1 / float(f"{1 / rate_hz:.{digits}e}")):
            if abs(rounded_hz - rate_hz) <= tolerance * rate_hz:
                integer_hz = round(rounded_hz)
                return (
                    float(integer_hz)
                    if abs(rounded_hz - integer_hz) < 1e-12 * rounded_hz
                    else rounded_hz
                )
    return rate_hz
