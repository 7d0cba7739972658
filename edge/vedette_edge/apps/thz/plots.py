"""Plots of a shot: its spectrum with the matching pattern, its traces and its constants."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from vedette_edge.apps.thz.analyser import compute_shot_constants
from vedette_edge.apps.thz.features import preprocess_spectrum
from vedette_edge.apps.thz.library import PatternMatcher
from vedette_edge.apps.thz.options import ThzOptions
from vedette_edge.apps.thz.preprocessing.transform import ShotTransformer
from vedette_edge.apps.thz.settings import Settings
from vedette_edge.apps.thz.spectrum import Spectrum, UnusableShotError
from vedette_edge.events import EventKind
from vedette_edge.plots import Lines, Plot, Span, View
from vedette_hw.thz.shot import Shot
from vedette_hw.util.config import read_settings

PEAK_MARKER_THZ = 0.008
MIN_DRAWN_CONFIDENCE = 0.1  # with a free baseline, any pattern appears to fit a smooth curve


def create_plots(view: View) -> Iterator[Plot]:
    if view.signal is None or not view.signal.records:
        return
    shot = Shot.from_record(view.signal.records[-1])
    spectrum = None
    with suppress(UnusableShotError):
        spectrum = ShotTransformer().compute_spectrum(shot)
        yield _plot_absorbance(spectrum, view)
    if shot.sample and shot.reference:
        reference = np.interp(shot.sample.x, *shot.reference, left=np.nan, right=np.nan)
        series = {"sample": shot.sample.y, "reference": reference}
        yield Lines("Time trace", shot.sample.x, series, x_unit="ps")
        options = read_settings(view.options, ThzOptions, "[thz]")
        if spectrum and (thickness_mm := shot.facts.get("thickness_mm") or options.thickness_mm):
            with suppress(UnusableShotError):
                f, constants = compute_shot_constants(shot, spectrum, thickness_mm)
                yield Lines("Refractive index", f, {"n": constants.refractive_index}, x_unit="THz")
                yield Lines("Absorption", f, {"alpha": constants.absorption_per_cm}, "1/cm", "THz")


def _plot_absorbance(spectrum: Spectrum, view: View) -> Lines:
    identifications = [event for event in view.events if event["kind"] == EventKind.IDENTIFICATION]
    event = view.event or (identifications[-1] if identifications else {})
    if view.manifest is None:
        return Lines(
            "Absorbance", spectrum.frequency_thz, {"shot": spectrum.absorbance}, x_unit="THz"
        )
    settings = view.manifest.settings_as(Settings)
    preprocessed = preprocess_spectrum(spectrum, settings.stages)
    f, series = preprocessed.spectrum.frequency_thz, {"shot": preprocessed.absorbance}
    label = event.get("label")
    likely = [
        candidate
        for candidate in event.get("candidates", ())
        if candidate["confidence"] > MIN_DRAWN_CONFIDENCE
    ]
    nearest = likely[0]["label"] if likely else label
    if nearest in settings.library:
        matcher = PatternMatcher(settings.library[nearest], settings.stages)
        _, pattern = matcher.match_spectrum(preprocessed)
        # Fit the pattern's scale and a quadratic baseline to this sample.
        basis = np.column_stack([pattern, np.vander(f, 3)])
        weights = np.linalg.lstsq(basis, preprocessed.absorbance, rcond=None)[0]
        if weights[0] > 0:
            series[nearest if nearest == label else f"nearest: {nearest}"] = basis @ weights
    spans = [
        Span(peak_thz - PEAK_MARKER_THZ, peak_thz + PEAK_MARKER_THZ)
        for peak_thz in event.get("peaks_thz", ())
    ]
    return Lines(
        f"Absorbance: {label}" if label else "Absorbance", f, series, None, "THz", spans=spans
    )
