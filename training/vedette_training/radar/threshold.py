"""Select the decision threshold of the gate network.

The targets are at most half the misses of the tuned Gabella filter, and no more false positives
in any class of rain. The threshold minimizes the largest ratio of an error rate to its target.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from vedette_edge.apps.radar.texture import Bytes
from vedette_hw.errors import InputError
from vedette_hw.radar.sweep import Dbz, Mask
from vedette_hw.signal import Floats
from vedette_training.radar.augmentation import (
    CLUTTER,
    NEAR_RAIN,
    OPEN_RAIN,
    RAIN_AMID_CLUTTER,
    generate_scenes,
)
from vedette_training.radar.decomposition import EchoSource

MAX_MISS_RATIO = 0.5  # relative to the Gabella filter
ERROR_NAMES = {
    CLUTTER: "clutter_missed",
    OPEN_RAIN: "open_rain_flagged",
    RAIN_AMID_CLUTTER: "rain_amid_clutter_flagged",
    NEAR_RAIN: "near_rain_flagged",
}
_CANDIDATES = np.arange(5, 96) / 100


@dataclass(frozen=True, eq=False)
class ValidationSet:
    """Gates of scenes whose labels are not used in training."""

    features: Bytes
    kinds: Bytes
    gabella_mask: Mask

    @classmethod
    def from_sources(cls, sources: Sequence[EchoSource], count: int, seed: int) -> ValidationSet:
        rng = np.random.default_rng(seed)
        features, kinds, gabella_masks = [], [], []
        for scene in generate_scenes(sources, count, rng, is_validation=True):
            indices = scene.sample_gates(0, rng)
            features.append(scene.extract_features(indices))
            kinds.append(scene.kinds.ravel()[indices])
            gabella_masks.append(apply_gabella_filter(scene.sweep.dbz).ravel()[indices])
        all_kinds = np.concatenate(kinds)
        if (all_kinds == CLUTTER).all() or CLUTTER not in all_kinds:
            raise InputError(
                "The clutter or the rain of these sweeps lies in too few directions to hold some "
                "of it out: give more files."
            )
        return cls(np.concatenate(features), all_kinds, np.concatenate(gabella_masks))

    def select_threshold(self, scores: Floats) -> float:
        targets = self._compute_error_rates(self.gabella_mask) + 1e-3  # never zero
        targets[0] *= MAX_MISS_RATIO
        rates = np.array([self._compute_error_rates(scores >= value) for value in _CANDIDATES])
        worst_ratios = (rates / targets).max(axis=1)
        best = _CANDIDATES[worst_ratios == worst_ratios.min()]
        return float(best[len(best) // 2])

    def compare_with_gabella(self, is_marked: Mask) -> dict[str, Any]:
        comparison = {}
        for method, mask in (("model", is_marked), ("gabella", self.gabella_mask)):
            rates = self._compute_error_rates(mask).round(4).tolist()
            comparison[method] = dict(zip(ERROR_NAMES.values(), rates, strict=True))
        return comparison

    def _compute_error_rates(self, is_marked: Mask) -> Floats:
        """Return the error rate of each gate class, in the order of `ERROR_NAMES`."""
        is_wrong, bins = is_marked != (self.kinds == CLUTTER), max(ERROR_NAMES) + 1
        wrong, totals = (np.bincount(self.kinds, weights, bins) for weights in (is_wrong, None))
        rates: Floats = (wrong / totals.clip(1))[list(ERROR_NAMES)]
        return rates


def apply_gabella_filter(dbz: Dbz) -> Mask:
    """The filter of Gabella and Notarpietro (2002), as in wradlib with wsize=3, tr1=9, n_p=8."""
    from scipy import ndimage

    filled, square = np.nan_to_num(dbz, nan=-32).clip(-32), np.ones((3, 3), bool)
    shifts = itertools.product((-1, 0, 1), repeat=2)
    is_peak = filled - np.min([np.roll(filled, shift, (0, 1)) for shift in shifts], axis=0) >= 9
    is_peak[:, [0, -1]] = False
    patches, _ = ndimage.label(filled > 0, square)
    is_boundary = ~ndimage.binary_erosion(filled > 0, square)
    is_thin = np.bincount(patches.ravel()) < 1.3 * np.bincount(patches.ravel(), is_boundary.ravel())
    is_clutter: Mask = is_peak | (is_thin[patches] & (patches > 0))
    return is_clutter
