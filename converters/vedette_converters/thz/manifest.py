"""The manifest and known-answer inputs of a THz bundle, trained or imported."""

from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np

from vedette_edge.apps.thz.settings import Settings
from vedette_edge.manifest import ExpectedInput, Manifest
from vedette_hw.signal import Chunk
from vedette_hw.sim.thz import MATERIALS, simulate_shot
from vedette_hw.thz.shot import SPEC


def build_manifest(
    settings: Settings, trained_on: tuple[str, ...], scores: Mapping[str, Any] | None = None
) -> Manifest:
    return Manifest(
        application="thz",
        input=ExpectedInput.from_spec(SPEC),
        settings=msgspec.to_builtins(settings),
        labels=tuple(settings.library),
        trained_on=trained_on,
        scores=dict(scores or {}),
    )


def simulate_excerpts() -> list[Chunk]:
    """Simulated traces exercise the kernels without disclosing the user's measurements."""
    rng = np.random.default_rng(0)
    return [simulate_shot(rng, MATERIALS[name]).to_chunk() for name in ("lactose", "plastic")]
