"""Measure how often `--arch regions` marks the right cell, in pictures with one clutter patch.

Thresholds are fitted on some open radars. Each picture is a low sweep of another with only its
rain left, or no echo at all, and a patch of a third radar's clutter in one cell of the nine.
"""

import os
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.ndimage import uniform_filter

from vedette_converters.radar.dataset import list_data_files, read_labelled_sweeps
from vedette_edge.apps.radar.analyser import BLOCKS_KEY
from vedette_edge.apps.radar.blocks import compute_block_mask
from vedette_training.radar.decomposition import GROUND, RAIN, split_echo
from vedette_training.radar.train import OPEN_RADARS, train_on_open_radars
from vedette_training.trainer import Recipe

DATA = Path(os.environ.get("VEDETTE_DATA", Path(__file__).parents[2] / "shared" / "data"))
RAIN_AND_GROUND = (("aucap", "itgat"), ("chlem", "sehem"), ("cawww", "aucap"), ("debox", "chlem"))
CELLS = (0, 1, 1j, -1, -1j)  # north + east * 1j, in cells. The corners lie mostly out of range.
PATCH_SIDE = 40  # rays and gates
ROTATION_COUNT = 8


def read_lowest_sweep(radar):
    examples = read_labelled_sweeps(list_data_files([DATA / "radar" / radar]))
    return min(examples, key=lambda example: example.sweep.elevation_deg)


def find_densest_clutter(example):
    cover = uniform_filter(example.clutter.astype(float), PATCH_SIDE, mode="constant")
    corner = np.maximum(
        np.array(np.unravel_index(cover.argmax(), cover.shape)) - PATCH_SIDE // 2, 0
    )
    return split_echo(example).powers[GROUND][
        tuple(slice(start, start + PATCH_SIDE) for start in corner)
    ]


def iter_outcomes(blocks, wet, dry):
    sweep, rain = wet.sweep, split_echo(wet).powers[RAIN]
    bearings = np.exp(1j * np.radians(sweep.azimuths_deg))
    positions = np.outer(bearings, 1.5 * sweep.ranges_m / sweep.ranges_m[-1])  # in cells
    patch = find_densest_clutter(dry)
    rays, gates = np.indices(rain.shape)
    gates = (gates * min(1, sweep.gate_m / dry.sweep.gate_m)).astype(int)
    ground = patch[rays % patch.shape[0], gates % patch.shape[1]]

    def compute_mask(power):
        dbz = np.where(power > 1, 10 * np.log10(power.clip(1)), np.nan).astype(np.float32)
        return compute_block_mask(replace(sweep, dbz=dbz), blocks, 3)

    def is_located(cell, background):
        distances = np.abs(positions - cell)
        mask = compute_mask(background + ground * (distances < 0.35))
        return mask[distances < 0.35].all() and not mask[distances > 0.75].any()

    for cell in CELLS:
        yield "a patch alone: its cell and no other", is_located(cell, 0)
    for rotation in range(ROTATION_COUNT):
        rotated = np.roll(rain, rotation * len(rain) // ROTATION_COUNT, axis=0)
        yield "rain alone: no cell", not compute_mask(rotated).any()
        for cell in CELLS:
            yield "a patch and rain: its cell and no other", is_located(cell, rotated)


if __name__ == "__main__":
    totals = defaultdict(list)
    for pair in RAIN_AND_GROUND:
        others = [name for name in OPEN_RADARS if name not in pair]
        blocks = train_on_open_radars(DATA, Recipe("regions"), others).manifest.settings[BLOCKS_KEY]
        outcomes = defaultdict(list)
        for case, is_right in iter_outcomes(blocks, *map(read_lowest_sweep, pair)):
            outcomes[case].append(is_right)
            totals[case].append(is_right)
        print(
            "Rain of {}, clutter of {}:".format(*pair),
            *(f"{sum(v)}/{len(v)}" for v in outcomes.values()),
        )
    for case, results in totals.items():
        print(f"{case}: {sum(results)} of {len(results)}")
