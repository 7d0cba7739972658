"""Run a simulated sensor in a thread of this process."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain

from vedette_hw.protocols.wire import load_wire_protocol
from vedette_hw.sim.player import play_chunks
from vedette_hw.sim.terminal import PlaybackStopped, PseudoTerminal
from vedette_hw.source import Simulator, SourceOptions
from vedette_hw.util.plugins import load_plugin


@contextmanager
def open_simulated_port(application: str, seed: int = 0) -> Iterator[tuple[str, SourceOptions]]:
    """Play an application's simulator on a pseudo-terminal. Yield its path and source options."""
    simulator: Simulator = load_plugin("simulator", application)
    simulator = simulator.demo or simulator
    protocol = load_wire_protocol(simulator.protocol)
    chunks = simulator.chunks(seed)
    first = next(chunks)
    stop = threading.Event()
    terminal = PseudoTerminal(stop)

    def run_player() -> None:
        try:
            with suppress(PlaybackStopped):
                play_chunks(
                    chain([first], chunks), protocol, terminal, backlog_s=simulator.backlog_s
                )
        finally:
            terminal.close()

    player = threading.Thread(target=run_player, name="simulator", daemon=True)
    player.start()
    spec = first.spec
    positions_m = zip(spec.channels, spec.positions_m or (), strict=False)
    options = SourceOptions(
        simulator.protocol,
        rate_hz=spec.rate_hz,
        backlog_s=simulator.backlog_s,
        positions_m={channel: position for channel, position in positions_m if position} or None,
        pa_per_count=1.0 if spec.unit == "Pa" and protocol.unit is None else None,
    )
    try:
        yield terminal.path, options
    finally:
        stop.set()
        player.join()
