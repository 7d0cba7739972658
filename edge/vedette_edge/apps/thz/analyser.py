"""Produce an identification for each shot, and an alarm for a substance on the watch-list."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from vedette_edge.application import Analyser, Predict, Site
from vedette_edge.apps.thz.alarms import SubstanceMonitor
from vedette_edge.apps.thz.features import preprocess_spectrum
from vedette_edge.apps.thz.optics import (
    MAX_THICKNESS_MM,
    MIN_THICKNESS_MM,
    OpticalConstants,
    compute_optical_constants,
)
from vedette_edge.apps.thz.options import ThzOptions
from vedette_edge.apps.thz.policy import Policy
from vedette_edge.apps.thz.preprocessing.transform import ShotTransformer
from vedette_edge.apps.thz.settings import Settings
from vedette_edge.apps.thz.spectrum import MIN_POINTS, Spectrum, UnusableShotError
from vedette_edge.classes import MODEL_NAME, UNKNOWN
from vedette_edge.events import EventKind, Finding
from vedette_edge.manifest import Manifest, MismatchError
from vedette_edge.rules import SENSOR_RULE, AlarmRule, Observation, RuleState
from vedette_hw.signal import Chunk, Floats, SignalSpec
from vedette_hw.thz.shot import Shot
from vedette_hw.util.config import read_settings

CONSTANTS_AT_THZ = 1.0
_UNKNOWN_FIELDS = {
    "label": UNKNOWN,
    "confidence": 0.0,
    "reason": None,
    "snr_db": None,
    "band_thz": None,
}


class ThzAnalyser(Analyser):
    def __init__(
        self, manifest: Manifest, models: Mapping[str, Predict], spec: SignalSpec, site: Site
    ) -> None:
        if spec.application != "thz":
            raise MismatchError(
                f"Model {manifest.title} takes THz shots: give it a trace or spectrum."
            )
        settings = manifest.settings_as(Settings)
        self._options = read_settings(site.options, ThzOptions, "[thz]")
        self._stages, self._predict = settings.stages, models[MODEL_NAME]
        self._policy = Policy(manifest.labels, settings)
        self._transformer = ShotTransformer()
        names = {name.casefold(): name for name in self._options.watch}.values()
        self._monitors = [SubstanceMonitor(name, manifest, settings.library) for name in names]

    def get_rules(self) -> list[AlarmRule]:
        return [monitor.rule for monitor in self._monitors]

    def push(self, chunk: Chunk) -> list[Finding | Observation]:
        results: list[Finding | Observation] = []
        for time_s, record in zip(chunk.times_s.tolist(), chunk.records, strict=True):
            fields = self._identify_shot(Shot.from_record(record))
            unusable_reason = None if fields["candidates"] else fields["reason"]
            state = RuleState.NO_DATA if unusable_reason else RuleState.OK
            results.append(Finding(EventKind.IDENTIFICATION, time_s, fields))
            results.append(Observation(SENSOR_RULE, time_s, state, unusable_reason))
            results += [
                monitor.evaluate_shot(time_s, fields, unusable_reason, bool(record.path))
                for monitor in self._monitors
            ]
        return results

    def finish(self) -> list[Finding]:
        return []

    def _identify_shot(self, shot: Shot) -> dict[str, Any]:
        fields: dict[str, Any] = {
            **_UNKNOWN_FIELDS,
            "candidates": [],
            "peaks_thz": [],
            "shot": shot.facts.get("name"),
        }
        if "shots_averaged" in shot.facts:
            fields |= {key: shot.facts[key] for key in ("shots_averaged", "shots_dropped")}
        try:
            spectrum = self._transformer.compute_spectrum(shot)
            fields["snr_db"] = round(spectrum.snr_db, 1)
            fields["band_thz"] = spectrum.band_thz if len(spectrum.absorbance) else None
            fields |= _build_optical_fields(shot, spectrum, self._options)
            preprocessed = preprocess_spectrum(spectrum, self._stages)
        except UnusableShotError as error:
            fields["reason"] = str(error)
            if error.snr_db is not None:
                fields["snr_db"] = round(error.snr_db, 1)
            return fields
        scores = self._predict(preprocessed.inputs[np.newaxis])[0]
        identification = self._policy.identify_substance(preprocessed, scores)
        return {**fields, **identification._asdict(), "band_thz": preprocessed.spectrum.band_thz}


def compute_shot_constants(
    shot: Shot, spectrum: Spectrum, thickness_mm: float
) -> tuple[Floats, OpticalConstants]:
    """Return frequencies and the optical constants at them, or raise `UnusableShotError`."""
    if not MIN_THICKNESS_MM <= thickness_mm <= MAX_THICKNESS_MM:
        fault = "too thin" if thickness_mm < MIN_THICKNESS_MM else "too thick"
        raise UnusableShotError(f"A sample of {thickness_mm:g} mm is {fault}: check the unit.")
    if shot.facts.get("reference_thickness_mm"):
        if not shot.baseline:
            raise UnusableShotError("The reference is a pellet, and there is no empty-beam trace.")
        spectrum = ShotTransformer().compute_spectrum(Shot(shot.sample, shot.baseline))
    if len(spectrum.absorbance) < MIN_POINTS:
        raise UnusableShotError("There is too little band.")
    constants = compute_optical_constants(spectrum, thickness_mm)
    if not 0.98 < np.median(constants.refractive_index) < 30:
        raise UnusableShotError(
            "The delay does not fit the thickness: check it, and the reference."
        )
    return spectrum.frequency_thz, constants


def _build_optical_fields(shot: Shot, spectrum: Spectrum, options: ThzOptions) -> dict[str, Any]:
    thickness_mm = shot.facts.get("thickness_mm") or options.thickness_mm
    if not thickness_mm or spectrum.lag_rad is None:
        return {}
    try:
        frequency_thz, constants = compute_shot_constants(shot, spectrum, thickness_mm)
    except UnusableShotError as error:
        return {"thickness_mm": thickness_mm, "constants_missing": str(error)}
    index = min(int(frequency_thz.searchsorted(CONSTANTS_AT_THZ)), len(frequency_thz) - 1)
    return {
        "thickness_mm": thickness_mm,
        "refractive_index": round(float(constants.refractive_index[index]), 3),
        "absorption_per_cm": round(float(constants.absorption_per_cm[index]), 2),
        "constants_at_thz": round(float(frequency_thz[index]), 3),
    }
