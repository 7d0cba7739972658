"""A board on a pseudo-terminal, whose signal a test changes while a box reads it."""

import itertools
import threading
from contextlib import suppress

import numpy as np

from vedette_hw.sim import gas, infrasound_array
from vedette_hw.sim.terminal import PlaybackStopped, PseudoTerminal

BLOCK_INTERVAL_S = 0.1
GAS_BLOCK_ROWS = 4
ARRAY_BLOCK_ROWS = 200


class Board:
    """A context manager that sends text lines faster than real time: give the box its `rate`.

    `generate_rows` takes the board, and yields its channel names and then blocks of rows.
    """

    def __init__(self, link, generate_rows):
        self.path, self.dead_columns, self.formaldehyde_mg_m3 = link, [], 0.0
        self._blocks, self._stop = generate_rows(self), threading.Event()
        self._terminal = PseudoTerminal(self._stop, link)
        self._thread = threading.Thread(target=self._send_blocks, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._thread.join()
        self._terminal.close()

    def _send_blocks(self):
        header = ",".join(next(self._blocks))
        with suppress(PlaybackStopped):
            for block in self._blocks:
                lines = [header] if self._terminal.wait_for_reader() else []
                rows = block.round(4)
                rows[:, self.dead_columns] = 0
                lines += [",".join(map(str, row)) for row in rows.tolist()]
                self._terminal.write("".join(f"{line}\n" for line in lines).encode())
                self._terminal.pause(BLOCK_INTERVAL_S)


def generate_gas_rows(board):
    yield gas.SPEC.channels
    rng, response = np.random.default_rng(1), np.ones(len(gas.SPEC.channels))
    while True:
        gases_mg_m3 = np.array([board.formaldehyde_mg_m3, 0, 0, 0])
        block = gas.simulate_exposure(response, gases_mg_m3, GAS_BLOCK_ROWS)
        response = block[-1]
        yield block * rng.normal(1, 0.004, block.shape)


def generate_array_rows(_board):
    """Repeat the simulator's first scene, which has no source."""
    yield infrasound_array.SPEC.channels
    scene = next(infrasound_array.generate_array_chunks(1)).samples
    yield from itertools.cycle(np.array_split(scene, len(scene) // ARRAY_BLOCK_ROWS))
