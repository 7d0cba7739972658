"""Write chunks to a pseudo-terminal, paced by their sample times."""

import time
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from vedette_hw.protocols.wire import WireProtocol
from vedette_hw.signal import Chunk
from vedette_hw.sim.faults import FaultInjector
from vedette_hw.sim.terminal import PseudoTerminal

_TICK_S = 0.01
_MAX_WAIT_S = 0.1
_MAX_ROWS = 2048


def play_chunks(
    chunks: Iterable[Chunk],
    protocol: WireProtocol,
    terminal: PseudoTerminal,
    speed: float = 1.0,
    backlog_s: float = 0.0,
    faults: FaultInjector | None = None,
) -> None:
    """Playback pauses while there is no reader and during a fault, so that no sample is lost."""
    origin_s: float | None = None
    start_s = 0.0  # the monotonic time at which the origin was due
    for chunk in chunks:
        if origin_s is None:
            origin_s = float(chunk.times_s[0])
        remaining = replace(chunk, times_s=chunk.times_s - origin_s)
        while len(remaining):
            next_s = float(remaining.times_s[0])
            if terminal.wait_for_reader():
                terminal.write(
                    (faults.banner if faults else b"") + protocol.greeting(remaining.spec)
                )
                start_s = time.monotonic() - max(next_s, backlog_s) / speed
            played_s = (time.monotonic() - start_s) * speed
            due_count = min(
                int(np.searchsorted(remaining.times_s, played_s, side="right")), _MAX_ROWS
            )
            if not due_count:
                terminal.pause(min(max((next_s - played_s) / speed, _TICK_S), _MAX_WAIT_S))
                continue
            terminal.pause(0)
            if terminal.write(protocol.encode(remaining[:due_count])):
                if faults:
                    start_s += faults.inject_if_due(
                        terminal, protocol.encode(remaining[due_count - 1 : due_count])
                    )
                remaining = remaining[due_count:]
    terminal.drain()
