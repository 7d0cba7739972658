"""What runs on the box: each second of vibration becomes a reading."""

from collections.abc import Mapping

import numpy as np

from vedette_edge.application import Analyser, Application, Predict, Site
from vedette_edge.classes import FeatureClassifier
from vedette_edge.events import Finding
from vedette_edge.manifest import Manifest
from vedette_hw.runs import Blocks
from vedette_hw.signal import Chunk, Floats, SignalSpec

WINDOW_ROWS = 400
BANDS = 10


def features(window: Chunk) -> Floats:
    """The logarithm of the power in equal bands of frequency."""
    wave = window.samples[:, 0] - window.samples[:, 0].mean()
    power = np.abs(np.fft.rfft(wave * np.hanning(len(wave)))[1:]) ** 2
    return np.asarray(np.log10(power.reshape(BANDS, -1).mean(axis=1) + 1e-9))


class VibrationAnalyser(Analyser):
    def __init__(
        self, manifest: Manifest, models: Mapping[str, Predict], spec: SignalSpec, site: Site
    ) -> None:
        self._windows, self._classify = Blocks(WINDOW_ROWS), FeatureClassifier(manifest, models)

    def push(self, chunk: Chunk) -> list[Finding]:
        return [self._reading(window) for window in self._windows.push(chunk)]

    def finish(self) -> list[Finding]:
        self._windows.finish()
        return []

    def _reading(self, window: Chunk) -> Finding:
        label, confidence = self._classify(features(window))
        values = {"rms_g": round(window.samples[:, 0].std(), 3)}
        fields = {"values": values, "label": label, "confidence": confidence}
        return Finding("reading", window.times_s[-1], fields)


APPLICATION = Application(VibrationAnalyser)
