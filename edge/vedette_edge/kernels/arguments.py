"""Argument validation. A validator always returns one type, so that a kernel compiles once."""

import math
import operator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

type Floats = NDArray[np.float64]
FLOAT64 = np.dtype(np.float64)
MAX_INTEGER = 2**62


def to_float_array(x: ArrayLike, max_axes: int = 64) -> Floats:
    """Return `x` as a contiguous, writable float64 array. Masked values become NaN."""
    if type(x) is np.ndarray and x.dtype is FLOAT64 and x.flags.carray and 0 < x.ndim <= max_axes:
        return x
    array = np.asarray(x)
    if array.dtype.kind not in "fiub":
        raise ValueError(f"x must hold real numbers, not {array.dtype}")
    if not 1 <= array.ndim <= max_axes:
        expected = "at least one axis" if array.ndim == 0 else f"no more axes than {max_axes}"
        raise ValueError(f"x must have {expected}, but its shape is {array.shape}")
    if isinstance(x, np.ma.MaskedArray):
        array = np.where(np.ma.getmaskarray(x), np.nan, array)
    return np.array(array, FLOAT64, order="C")


def validate_integer(name: str, value: Any, minimum: int, maximum: int = MAX_INTEGER) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise ValueError(f"{name} must be an integer, not {value!r}") from None
    if not minimum <= number <= maximum:
        limit = f"at least {minimum}" if number < minimum else f"at most {maximum}"
        raise ValueError(f"{name} must be {limit}, not {number}")
    return number


def validate_positive(name: str, value: Any) -> float:
    if not isinstance(value, (float, int, np.floating, np.integer)) or not 0 < value < math.inf:
        raise ValueError(f"{name} must be a finite number above 0, not {value!r}")
    return float(value)
