"""The training data and thresholds of the built-in model."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import msgspec
import numpy as np
from numpy.random import Generator

from vedette_converters.infrasound.clips import NOISE, Clip
from vedette_converters.infrasound.examples import Example, create_example, find_arrivals, stacked
from vedette_converters.infrasound.manifest import (
    build_manifest,
    build_quantization_dataset,
    create_known_answer_signal,
)
from vedette_converters.infrasound.split import Split
from vedette_converters.package import Draft
from vedette_converters.quantization.tolerance import QuantizationTolerance
from vedette_edge.apps.infrasound.classifier import is_classifiable
from vedette_edge.apps.infrasound.single_channel.arrivals import Arrival
from vedette_edge.classes import MODEL_NAME, UNKNOWN
from vedette_hw.signal import Chunk, Floats, counted_chunk
from vedette_hw.sim import infrasound_sources as sources
from vedette_hw.sim.infrasound_sources import draw_log_uniform
from vedette_training.infrasound import scenes
from vedette_training.infrasound.architectures import INPUT_KINDS, fit_architecture
from vedette_training.infrasound.training_set import TrainingSet
from vedette_training.trainer import Recipe

LABELS = ("explosion", "lightning", "storm", NOISE, UNKNOWN)
CREDITS = (
    "Simulated blasts, thunder, microbaroms, wind, earthquakes, vehicles, machines and glitches",
    "Noise of IMS station I53US, published by LANL and Triad in LANL-Seismoacoustics/riddl (MIT)",
    "Wind on a Gem logger, published in ajakef/gemlog (GPL-3.0); model-labelled",
)
CONDITIONS = sources.Conditions(
    charge_kg=(30, 1e6), near_km=(0.3, 40), thunder_km=(1, 20), swell_s=(6, 16), gust_s=(0.5, 10)
)
# A label, its source, and its maximum peak ratio to the background in the trigger band.
SCENE_SOURCES = (
    *[
        ("explosion", sources.simulate_near_blast, 300),
        ("explosion", sources.simulate_far_blast, 100),
    ]
    * 3,
    *[("lightning", sources.simulate_thunder, 100)] * 2,
    *[(NOISE, sources.simulate_gust, 100)] * 5,
    (NOISE, sources.simulate_glitch, 300),
    *[(NOISE, sources.simulate_offset_step, 1000)] * 2,
    *[(UNKNOWN, sources.simulate_earthquake, 300)] * 2,
    (UNKNOWN, sources.simulate_passing_source, 100),
    (UNKNOWN, sources.simulate_machine, 100),
)
TRAINING_SCENES = 20_000
VALIDATION_SCENES = 2000
STEADY_FRACTION = 0.1
TRUNCATED_FRACTION = 0.25  # of scenes end early, like the open arrivals that alarms classify
WIND_REPLAYS = 40
WIND_S = 1800.0  # the rest of the Gem recording is left for tests
VALIDATION_NOISE_S = 1200.0
RESPONSE_KNOTS_HZ = (0.1, 0.5, 1, 2, 4, 8)
# High, because of the gap between simulated and real signals. It is widest for thunder.
THRESHOLDS = {**dict.fromkeys(LABELS, 0.9), "lightning": 0.95}
PLAUSIBILITY_SETTINGS = {
    "faint_ratio": 10.0,  # below this, a noise burst can look like any class
    "steady_labels": ["storm"],
    # Only the lowest band holds microbaroms, and wind is never coherent across an array.
    "coherent_hz": {
        "storm": [0, 0.6],
        NOISE: [0, 0],
        "explosion": [0.4, 1e3],
        "lightning": [1, 1e3],
    },
}

log = logging.getLogger(__name__)


def train_builtin(public_data_directory: Path, recipe: Recipe) -> Draft:
    split = generate_builtin_examples(public_data_directory / "infrasound", recipe.seed)
    return fit_builtin(split, recipe)


def generate_builtin_examples(data_directory: Path, seed: int) -> Split:
    rng = np.random.default_rng(seed)
    wind = scenes.slice_seconds(
        scenes.read_channels(data_directory / "gem_noise", "*.mseed")[0], 0, WIND_S
    )
    station = scenes.read_channels(data_directory / "i53_analyst_picks", "*.SAC")
    cut_s = -scenes.TAPER_S - VALIDATION_NOISE_S
    early = [scenes.slice_seconds(channel, scenes.TAPER_S, cut_s) for channel in station]
    late = [scenes.slice_seconds(channel, cut_s, -scenes.TAPER_S) for channel in station]
    log.info("Simulating %d scenes.", TRAINING_SCENES + VALIDATION_SCENES)
    training = [
        *_generate_scenes(rng, TRAINING_SCENES, [wind] * 4 + early),
        *_augment_wind(rng, wind),
    ]
    return Split(training, list(_generate_scenes(rng, VALIDATION_SCENES, late)), "stretch of time")


def fit_builtin(split: Split, recipe: Recipe) -> Draft:
    from vedette_training.fitting import convert_network

    kind = INPUT_KINDS[recipe.architecture]
    training_set = TrainingSet.from_clips(
        [stacked([example], LABELS, kind) for example in split.training if example.arrivals]
    )
    dataset = build_quantization_dataset(training_set.inputs, split, LABELS, kind)
    converted = convert_network(
        fit_architecture(training_set, LABELS, recipe).network, dataset, QuantizationTolerance()
    )
    manifest = build_manifest(split.training, LABELS, kind, CREDITS)
    settings = {**manifest.settings, **PLAUSIBILITY_SETTINGS}
    manifest = msgspec.structs.replace(
        manifest, settings=settings, thresholds=THRESHOLDS, scores=converted.to_scores()
    )
    return Draft(manifest, {MODEL_NAME: converted.flatbuffer}, [create_known_answer_signal()])


def _generate_scenes(rng: Generator, count: int, noises: Sequence[Chunk]) -> Iterator[Example]:
    for index in range(count):
        if rng.random() < STEADY_FRACTION:
            yield from _generate_steady_scene(rng, noises)
            continue
        label, source, max_peak_ratio = SCENE_SOURCES[index % len(SCENE_SOURCES)]
        background = _draw_background(rng, noises, scenes.SCENE_S)
        scene = scenes.add_source(
            rng,
            background,
            partial(_apply_random_response, source),
            draw_log_uniform(rng, 2, max_peak_ratio),
            CONDITIONS,
        )
        if rng.random() < TRUNCATED_FRACTION:
            scene = scenes.slice_seconds(scene, 0, scenes.LEAD_S + draw_log_uniform(rng, 6, 20))
        arrivals = [
            arrival for arrival in find_arrivals(scene) if arrival.onset_s >= scenes.LEAD_S - 1
        ]
        if arrivals and is_classifiable(
            strongest := max(arrivals, key=lambda arrival: arrival.peak)
        ):
            yield _create_compact_example(label, [strongest], scene)


def _generate_steady_scene(rng: Generator, noises: Sequence[Chunk]) -> Iterator[Example]:
    """Yield minutes of microbaroms, as on an array's beam, or of gusty wind."""
    scene = _draw_background(rng, noises, int(rng.choice([45, 60, 100, 200, 320])))
    if rng.random() < 0.5:
        label = "storm"
        scene = scenes.add_storm(rng, scene, draw_log_uniform(rng, 1.5, 10), CONDITIONS)
    else:
        label, scene = NOISE, scenes.add_wind(rng, scene, draw_log_uniform(rng, 2, 30))
    example = create_example(Clip(label, "a scene", [scene]))
    # A trigger in a storm scene comes from a gust in its background.
    if example:
        yield _create_compact_example(
            NOISE if example.is_detected else label, example.arrivals, scene
        )


def _apply_random_response(
    source: sources.Source, rng: Generator, rate_hz: float, conditions: sources.Conditions
) -> Floats:
    """Apply a random response of a few decibels, as from terrain, ducts and a sensor's hoses."""
    wave = source(rng, rate_hz, conditions)
    if source in (sources.simulate_offset_step, sources.simulate_glitch):
        return wave
    hz = np.fft.rfftfreq(len(wave), 1 / rate_hz)
    gains = np.exp(np.interp(hz, RESPONSE_KNOTS_HZ, rng.normal(0, 0.4, len(RESPONSE_KNOTS_HZ))))
    return np.fft.irfft(np.fft.rfft(wave) * gains, len(wave))


def _draw_background(rng: Generator, noises: Sequence[Chunk], duration_s: float) -> Chunk:
    if rng.random() < 0.5:
        return scenes.simulate_background(rng, duration_s)
    return scenes.sample_recorded_background(rng, noises, duration_s)


def _augment_wind(rng: Generator, wind: Chunk) -> Iterator[Example]:
    """Replay recorded wind with a random time stretch and polarity."""
    for _ in range(WIND_REPLAYS):
        spec = replace(wind.spec, rate_hz=wind.spec.rate_hz * draw_log_uniform(rng, 0.5, 3))
        scene = counted_chunk(spec, wind.samples * rng.choice([-1, 1]))
        yield _create_compact_example(NOISE, find_arrivals(scene), scene)


def _create_compact_example(label: str, arrivals: Sequence[Arrival], scene: Chunk) -> Example:
    """Omit the raw signal, to save memory."""
    return Example(label, arrivals, counted_chunk(scene.spec, np.empty((0, 1))), True, (0, 0))
