"""Simulated THz training sets."""

import numpy as np

from vedette_hw.sim.thz import MATERIALS, Material, encode_toptica_csv, simulate_trace

PLASTICS = {"clear": Material(1.5, 0.05), "lossy": Material(1.75, 2.0)}
SUGARS = {name: MATERIALS[name] for name in ("lactose", "fructose")}
NEW = {"new": Material(1.6, 0.3, ((0.8, 0.8, 0.05), (1.6, 1.2, 0.08)))}


def write_shots(root, materials, days=(1, 2), shots=4, thickness_mm=(0.8, 1.6)):
    rng = np.random.default_rng(days)
    for name, material in materials.items():
        for day in days:
            (run := root / name / f"2024010{day}").mkdir(parents=True)
            (run / "ref_air.csv").write_bytes(
                encode_toptica_csv(simulate_trace(rng, pulse_ps=0.15 + day / 99))
            )
            for number in range(shots):
                trace = simulate_trace(
                    rng, material, rng.uniform(*thickness_mm), pulse_ps=0.15 + day / 99
                )
                (run / f"{number}.csv").write_bytes(encode_toptica_csv(trace))
    return root
