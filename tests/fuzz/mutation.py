"""Structure-preserving mutations. Random bytes seldom form an extreme number."""

import math
import re
import struct

_NUMBER = re.compile(rb"-?\d+(?:\.\d+)?")
_EXTREME_TEXT_VALUES = [
    *b"0 -1 0.0 1e308 -1e308 1e999 1e-320 1e-300 1e-9 1e15 1e30 nan inf null true".split(),
    *(b"%d" % 2**bits for bits in (16, 31, 32, 63, 64)),
    *(b"", b"9" * 400, b"9" * 5000, b"0." + b"0" * 320 + b"1", "\N{SUPERSCRIPT TWO}".encode()),
]
_EXTREME_BINARY_VALUES = [
    struct.pack(order + form, value)
    for order in "<>"
    for form, values in {
        "h": (0, -1, 2**15 - 1, -(2**15)),
        "i": (0, 1, -1, 2**31 - 1, -(2**31)),
        "f": (math.nan, math.inf, 3e38, 1e-45),
        "d": (math.nan, math.inf, 1e308, 5e-324),
    }.items()
    for value in values
]


def mutate_bytes(data, random):
    start = random.randrange(len(data) + 1)
    end = start + random.choice((1, 2, 8, 64))
    kind, number = random.randrange(8), _NUMBER.search(data, start)
    if kind < 3 and number:
        return data[: number.start()] + random.choice(_EXTREME_TEXT_VALUES) + data[number.end() :]
    if kind < 5:
        start, packed = start & ~1, random.choice(_EXTREME_BINARY_VALUES)
        return data[:start] + packed + data[start + len(packed) :]
    if kind == 5:
        return data[:start] + random.randbytes(1) + data[start + 1 :]
    if kind == 6:
        return data[:start] + data[start:end] * random.choice((0, 2, 50)) + data[end:]
    return data[:start]
