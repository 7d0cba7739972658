"""Simulated recordings, saved in one directory per class."""

import numpy as np
from scipy.io import wavfile

from vedette_hw.sim import infrasound_sources as sources
from vedette_training.infrasound import scenes

SOURCES = {
    "Explosion": sources.simulate_near_blast,
    "lightning": sources.simulate_thunder,
    "noise": None,
}


def simulate_scene(rng, source):
    signal = scenes.simulate_background(rng)
    if source:
        signal = scenes.add_source(rng, signal, source, sources.draw_log_uniform(rng, 10, 100))
    return signal


def write_class_directories(root, count, seed=0):
    """The noise is steady, so that nothing in it triggers."""
    rng = np.random.default_rng(seed)
    for name, source in SOURCES.items():
        (root / name).mkdir(parents=True)
        for number in range(count):
            signal = simulate_scene(rng, source)
            samples = signal.samples.astype(np.float32)
            wavfile.write(root / name / f"{number}.wav", round(signal.spec.rate_hz), samples)
    return root
