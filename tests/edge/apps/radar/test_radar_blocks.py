from dataclasses import replace

import numpy as np
import pytest

from radar_pictures import create_sweep
from vedette_edge.apps.radar import blocks
from vedette_hw.errors import InputError
from vedette_training.radar.blocks import fit_block_thresholds

ANGLES = np.radians(np.arange(360) + 0.5)[:, np.newaxis]
EAST_KM, NORTH_KM = (np.arange(0.5, 150) * function(ANGLES) for function in (np.sin, np.cos))


def create_disc(east_km, north_km, radius_km=15):
    return np.hypot(EAST_KM - east_km, NORTH_KM - north_km) < radius_km


def simulate_scene(clutter, seed=0, showers=((-70, -60), (60, 70))):
    rng = np.random.default_rng(seed)
    dbz = np.full(clutter.shape, np.nan)
    for east_km, north_km in showers:
        rain = 42 - 2 * np.hypot(EAST_KM - east_km, NORTH_KM - north_km)
        dbz = np.fmax(dbz, np.where(rain > 0, rain + rng.normal(0, 1, rain.shape), np.nan))
    return create_sweep(np.where(clutter, rng.normal(35, 10, dbz.shape), dbz))


@pytest.fixture(scope="module")
def fitted():
    rng = np.random.default_rng(1)
    masks = [create_disc(*rng.uniform(-90, 90, 2)) for _ in range(8)]
    return fit_block_thresholds(
        [(simulate_scene(mask, 1, rng.uniform(-90, 90, (2, 2))), mask) for mask in masks]
    )


@pytest.mark.parametrize(
    ("positives", "cells"),
    [
        ("0000", []),
        ("1000", [1]),
        ("0001", [9]),
        ("1100", [2]),
        ("1010", [4]),
        ("0101", [6]),
        ("0011", [8]),
        ("1110", [2, 4]),
        ("0110", [3, 7]),
        ("1111", [5]),
    ],
)
def test_cells_are_inferred_from_positive_blocks(positives, cells):
    pattern = np.array([digit == "1" for digit in positives]).reshape(2, 2)
    assert (
        np.flatnonzero(blocks.infer_cells(pattern, np.ones((3, 3), bool))) + 1
    ).tolist() == cells


def test_features_match_their_definitions():
    levels = np.zeros((blocks.SIDE_PX, blocks.SIDE_PX), np.uint8)
    levels[20:40, 30:60] = np.random.default_rng(0).integers(0, 16, (20, 30))
    actual = blocks.compute_block_features(
        blocks.compute_cell_glcms(levels, blocks.compute_cell_indices(3))
    )
    for angle, (down, right) in enumerate(blocks.OFFSETS):
        pairs = [(levels[y, x], levels[y + down, x + right]) for y, x in np.ndindex(70, 70)]
        strong = np.array([pair for pair in pairs if max(pair) >= blocks.STRONG_LEVEL], int)
        both = np.concatenate([strong, strong[:, ::-1]])
        probabilities = np.unique(both, axis=0, return_counts=True)[1] / len(both)
        contrast, correlation = np.mean(np.diff(both) ** 2), np.corrcoef(both.T)[0, 1]
        expected = [
            contrast,
            correlation,
            probabilities @ probabilities,
            -probabilities @ np.log2(probabilities),
        ]
        assert actual[0, 0, angle::4] == pytest.approx(expected)
    assert np.isnan(actual[1]).all()  # a block without echo has no texture


@pytest.mark.parametrize(
    ("east_km", "north_km", "grid"), [(0, 100, 3), (-100, 0, 3), (0, 0, 3), (25, -75, 6)]
)
def test_only_cluttered_cell_is_marked(fitted, east_km, north_km, grid):
    mask = blocks.compute_block_mask(simulate_scene(create_disc(east_km, north_km)), fitted, grid)
    from_middle_km = np.maximum(abs(EAST_KM - east_km), abs(NORTH_KM - north_km))
    assert mask[from_middle_km < 150 / grid - 1].all()
    assert not mask[from_middle_km > 150 / grid + 1].any()


def test_rain_alone_is_not_marked(fitted):
    assert not blocks.compute_block_mask(simulate_scene(create_disc(0, 0, 0)), fitted, 3).any()


def test_centre_cell_grows_to_contain_clutter(fitted):
    mask = blocks.compute_block_mask(simulate_scene(create_disc(0, 0, 60), showers=()), fitted, 3)
    assert mask[create_disc(0, 0, 60)].all()
    assert not mask[np.maximum(abs(EAST_KM), abs(NORTH_KM)) > 76].any()


def test_clutter_beyond_largest_centre_marks_border_cell(fitted):
    mask = blocks.compute_block_mask(
        simulate_scene(create_disc(0, 0) | create_disc(0, 120), showers=()), fitted, 3
    )
    assert mask[create_disc(0, 120)].all()
    assert not mask[create_disc(0, -120)].any()


def test_sector_leaves_unscanned_pixels_empty():
    sector = replace(create_sweep(np.full((90, 50), 30)), azimuths_deg=np.arange(0.5, 90))
    levels = blocks.render_grey_levels(sector)
    assert levels[150, 330] == 7
    assert not levels[260:].any()
    assert not levels[:, :220].any()


def test_fitting_requires_both_classes():
    with pytest.raises(InputError, match="holds clutter"):
        fit_block_thresholds([(simulate_scene(create_disc(0, 0, 0)), create_disc(0, 0, 0))])
