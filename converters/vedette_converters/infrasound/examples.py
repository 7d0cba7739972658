"""Extracts training examples from labelled clips, with the same stages that a box runs."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import msgspec
import numpy as np
from numpy.typing import NDArray

from vedette_converters.infrasound.clips import NOISE, Clip, extract_channel
from vedette_edge.apps.infrasound.array.detector import ArrayDetector
from vedette_edge.apps.infrasound.array.geometry import get_no_bearing_reason
from vedette_edge.apps.infrasound.classifier import is_classifiable
from vedette_edge.apps.infrasound.detection import Detection
from vedette_edge.apps.infrasound.model_inputs import INPUT_FUNCTIONS
from vedette_edge.apps.infrasound.settings import WORKING_RATE_HZ, InputKind, Stages
from vedette_edge.apps.infrasound.single_channel.arrivals import Arrival, ArrivalFinder
from vedette_edge.kernels import BandPass
from vedette_hw.signal import Chunk, Floats, SignalSpec, counted_chunk

MIN_PEAK_FRACTION = 0.6  # of the strongest arrival's peak; a weaker one does not get the label
MAX_ARRIVALS = 200  # of one clip
MIN_DURATION_S = 2.0
PAD_S = 40.0
END_MARGIN_S = 5.0
TREND_CORNER_HZ = 0.5

STAGES = Stages()
_ALWAYS_TRIGGERED_STAGES = msgspec.structs.replace(
    STAGES, warm_up_s=15, on_ratio=1e-6, off_ratio=1e-6
)

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Example:
    """The arrivals of one clip. A split never separates them."""

    label: str
    arrivals: Sequence[Arrival]  # the strongest first
    signal: Chunk  # an excerpt of the channel or beam around the strongest arrival
    is_detected: bool  # False if a box would have missed it
    span_s: tuple[float, float]  # of the whole clip


def find_arrivals(signal: Chunk, stages: Stages = STAGES) -> list[Arrival]:
    finder = ArrivalFinder(stages, signal.spec)
    return [
        result for result in (*finder.push(signal), *finder.finish()) if isinstance(result, Arrival)
    ]


def create_example(clip: Clip) -> Example | None:
    """Combine the arrivals on every channel and on an array's beam. None if there is no signal."""
    example = _from_channels(clip)
    detections = [detection for run in clip.runs for detection in _detect_with_array(run)]
    detections = [
        detection
        for detection in detections
        if clip.has_overlap(detection.onset_s, detection.end_s)
    ]
    if example and example.is_detected:
        detections = [detection for detection in detections if not detection.is_steady]
    if not (example and detections):
        return example
    beam = max(detections, key=lambda detection: detection.arrival.features[0]).arrival
    if example.is_detected:
        return replace(example, arrivals=[beam, *example.arrivals])
    # Only the beam detects it: on a single channel, it would be noise with this label.
    signal = counted_chunk(SignalSpec(("beam",), WORKING_RATE_HZ), beam.wave[:, np.newaxis])
    return replace(example, arrivals=[beam], signal=signal, is_detected=True)


def _detect_with_array(run: Chunk) -> list[Detection]:
    if get_no_bearing_reason(run.spec):
        return []
    detector = ArrayDetector(STAGES, run.spec, {}, has_alarm_rules=False)
    rows = detector.block_rows or len(run)
    blocks = (run[start : start + rows] for start in range(0, len(run), rows))
    results = [result for block in blocks for result in detector.push(block)] + detector.finish()
    return [result for result in results if isinstance(result, Detection)]


def _from_channels(clip: Clip) -> Example | None:
    """Use what a box detects; failing that, pad the clip; failing that, take all of it."""
    signals = [
        extract_channel(run, column)
        for run in clip.runs
        for column in range(len(run.spec.channels))
        if np.isfinite(run.samples[:, column]).sum() >= MIN_DURATION_S * run.spec.rate_hz
    ]
    for attempt, (candidates, stages) in enumerate(_iter_attempts(signals, clip)):
        pairs = [
            (replace(arrival, is_complete=True) if attempt else arrival, signal)
            for signal in candidates
            for arrival in find_arrivals(signal, stages)
            if clip.has_overlap(arrival.onset_s, arrival.end_s)
            and (attempt or is_classifiable(arrival))
        ]
        if pairs:
            pairs.sort(key=lambda pair: -pair[0].features[0])
            strongest, signal = pairs[0]
            min_peak = 0 if clip.label == NOISE else MIN_PEAK_FRACTION * strongest.features[0]
            arrivals = [
                arrival for arrival, _ in pairs[:MAX_ARRIVALS] if arrival.features[0] >= min_peak
            ]
            rows = signal.times_s.searchsorted(
                [strongest.onset_s - PAD_S, strongest.end_s + PAD_S / 2]
            )
            excerpt = counted_chunk(signal.spec, signal.samples[slice(*rows)].copy())
            times_s = [float(run.times_s[end]) for run in clip.runs for end in (0, -1)]
            return Example(clip.label, arrivals, excerpt, not attempt, (min(times_s), max(times_s)))
    return None


def examples_of(clips: Iterable[Clip]) -> list[Example]:
    """Return one example per usable clip, and log the clips that are skipped."""
    examples = []
    for clip in clips:
        if example := create_example(clip):
            examples.append(example)
        else:
            log.warning("%s is skipped: it is flat, or under %g s long.", clip.name, MIN_DURATION_S)
    if undetected_count := sum(not example.is_detected for example in examples):
        log.info(
            "A box would detect nothing in %d of %d clips; they are still used.",
            undetected_count,
            len(examples),
        )
    return examples


def stacked(
    examples: Sequence[Example], labels: Sequence[str], kind: InputKind = "features"
) -> tuple[Floats, NDArray[np.int64]]:
    """Return the model inputs of all arrivals, and the index of each one's label in `labels`."""
    inputs = [
        INPUT_FUNCTIONS[kind](arrival) for example in examples for arrival in example.arrivals
    ]
    classes = [labels.index(example.label) for example in examples for _ in example.arrivals]
    return np.array(inputs), np.array(classes)


def filter_trigger_band(signal: Chunk) -> Floats:
    band = BandPass(STAGES.trigger_low_hz, STAGES.high_hz, signal.spec.rate_hz)
    return band.push(interpolate_missing(signal))


def interpolate_missing(signal: Chunk) -> Floats:
    """Return the first channel with NaN interpolated, and its first value subtracted."""
    values = signal.samples[:, 0]
    valid = np.flatnonzero(np.isfinite(values))
    return np.asarray(np.interp(np.arange(len(values)), valid, values[valid]) - values[valid[0]])


def _iter_attempts(
    signals: Sequence[Chunk], clip: Clip
) -> Iterator[tuple[Iterable[Chunk], Stages]]:
    at_edge = [signal for signal in signals if _has_peak_at_edge(signal, clip)]
    yield [signal for signal in signals if signal not in at_edge], STAGES
    yield map(_pad_with_background, at_edge), STAGES
    yield (
        [signal for signal in signals if len(signal) >= PAD_S * signal.spec.rate_hz],
        _ALWAYS_TRIGGERED_STAGES,
    )
    yield map(_pad_with_background, signals), _ALWAYS_TRIGGERED_STAGES


def _has_peak_at_edge(signal: Chunk, clip: Clip) -> bool:
    """Return True if the peak is inside the warm-up, or within `END_MARGIN_S` of the end."""
    times_s, amplitudes = signal.times_s, np.abs(filter_trigger_band(signal))
    at_edge = (times_s < times_s[0] + STAGES.warm_up_s) | (times_s > times_s[-1] - END_MARGIN_S)
    in_event = (clip.event_span_s[0] <= times_s) & (times_s <= clip.event_span_s[1])
    return bool(
        amplitudes[at_edge & in_event].max(initial=0) > 3 * amplitudes[~at_edge].max(initial=0)
    )


def _pad_with_background(signal: Chunk) -> Chunk:
    """Pad both ends with the mirrored trend, plus the quietest fifth of the detrended signal."""
    values, rate_hz = interpolate_missing(signal), signal.spec.rate_hz
    rows = round(PAD_S * rate_hz)
    padded = np.pad(values, rows, "reflect", reflect_type="odd")
    hz = np.fft.rfftfreq(len(padded), 1 / rate_hz)
    ramp = np.linspace(padded[0], padded[-1], len(padded))
    trend = ramp + np.fft.irfft(
        np.fft.rfft(padded - ramp) / (1 + (hz / TREND_CORNER_HZ) ** 8), len(padded)
    )
    quiet = min(np.array_split((padded - trend)[rows:-rows], 5), key=np.std)
    if np.abs(filter_trigger_band(signal)).max() > 10 * quiet.std():
        # Mirroring a loud pulse would create a second pulse.
        trend[:rows], trend[-rows:] = values[0], values[-1]
    fill = np.pad(quiet, (0, rows), "reflect")[:rows]
    padded[:rows], padded[-rows:] = trend[:rows] + fill, trend[-rows:] + fill
    return counted_chunk(signal.spec, padded[:, np.newaxis], signal.times_s[0] - rows / rate_hz)
