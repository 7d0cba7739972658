"""Inject the faults of a real board and cable into a simulated stream."""

import random
import re
import time
from collections.abc import Sequence
from itertools import cycle

from vedette_hw.sim.terminal import PseudoTerminal

FAULTS = ("noise", "banner", "nan", "endless", "stall", "unplug")
STALL_S = 8.0
UNPLUGGED_S = 3.0
_BANNER = b"\x00\xfe\xf8\r\nSensor board starting...\r\nVersion: 1.2\r\nReady\r\n"


class FaultInjector:
    """Injects the faults `names` in rotation, one every `every_s` seconds."""

    def __init__(self, names: Sequence[str], every_s: float, seed: int) -> None:
        self.banner = _BANNER if "banner" in names else b""
        self._names, self._every_s = cycle(names), every_s
        self._random = random.Random(seed)
        self._due_s: float | None = None

    def inject_if_due(self, terminal: PseudoTerminal, last_line: bytes) -> float:
        """Inject the next fault if it is due, and return its duration in seconds."""
        start_s = time.monotonic()
        self._due_s = self._due_s or start_s + self._every_s
        if start_s < self._due_s:
            return 0.0
        match next(self._names):
            case "noise":
                terminal.write(bytes(self._random.choices(range(128, 256), k=40)) + b"\r\n")
            case "banner":
                terminal.write(_BANNER)
            case "nan":
                terminal.write(re.sub(rb"[^,\r\n]+(?=\r\n)", b"nan", last_line))
            case "endless":
                terminal.write(b"7" * 100_000 + b"\r\n")
            case "stall":
                terminal.pause(STALL_S)
            case "unplug":
                terminal.drain()
                terminal.close()
                terminal.pause(UNPLUGGED_S)
                terminal.connect()
        self._due_s = None
        return time.monotonic() - start_s
