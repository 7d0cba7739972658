"""Simulated sensors, played on real pseudo-terminals."""

from vedette_hw.sim.demo import open_simulated_port

__all__ = ["open_simulated_port"]
