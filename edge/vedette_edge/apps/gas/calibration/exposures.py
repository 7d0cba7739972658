"""Encode a calibration's labelled signal, so that it can be fitted again for another model."""

import base64
import zlib
from collections.abc import Sequence

import msgspec
import numpy as np
from numpy.typing import NDArray

from vedette_edge.apps.gas.calibration.storage import StoredCalibration
from vedette_edge.apps.gas.recordings import Recording
from vedette_edge.apps.gas.settings import GasSettings
from vedette_edge.manifest import Manifest
from vedette_hw.signal import SignalSpec, counted_chunk

MAX_VALUES = 400_000  # about 2 MB encoded
MIN_WINDOWS_PER_EXPOSURE = 4  # in window lengths, so that a model with a longer one fits too

type RowFlags = NDArray[np.bool_]


class _Run(msgspec.Struct):
    spec: SignalSpec
    samples: bytes  # little-endian float32
    classes: list[str] | None


def encode_exposures(recordings: Sequence[Recording], manifest: Manifest) -> str:
    """Keep every column, which another model may read, and at most about `MAX_VALUES` samples."""
    runs, masks = [], iter(_select_rows(recordings, manifest))
    for recording in recordings:
        row_offset = 0
        for chunk in recording.runs:
            edges = np.flatnonzero(np.diff(next(masks), prepend=False, append=False))
            for start, end in edges.reshape(-1, 2).tolist():
                classes = None
                if recording.classes is not None:
                    classes = recording.classes[row_offset + start : row_offset + end].tolist()
                samples = chunk.samples[start:end].astype("<f4").tobytes()
                runs.append(_Run(chunk.spec, samples, classes))
            row_offset += len(chunk)
    return base64.b64encode(zlib.compress(msgspec.msgpack.encode(runs))).decode()


def decode_exposures(stored: StoredCalibration) -> list[Recording]:
    """Return no recordings if the exposures are missing or corrupt."""
    try:
        content = zlib.decompress(base64.b64decode(stored.exposures or ""))
        return list(map(_build_recording, msgspec.msgpack.decode(content, type=list[_Run])))
    except ValueError, zlib.error, msgspec.DecodeError:
        return []


def _build_recording(run: _Run) -> Recording:
    samples = np.frombuffer(run.samples, "<f4").reshape(-1, len(run.spec.channels))
    chunk = counted_chunk(run.spec, samples.astype(np.float64))
    classes = None if run.classes is None else np.array(run.classes)
    return Recording("the stored calibration data", [chunk], classes)


def _select_rows(recordings: Sequence[Recording], manifest: Manifest) -> list[RowFlags]:
    """Return a mask for each run: all rows if they fit, and else the ends of the exposures."""
    targets = tuple(manifest.targets)
    labels = [run for entry in recordings for run in entry.get_labels(targets, manifest.labels)]
    max_rows = MAX_VALUES // max(len(recording.spec.channels) for recording in recordings)
    if sum(map(len, labels)) <= max_rows:
        return [np.ones(len(run), bool) for run in labels]
    settings = manifest.settings_as(GasSettings)
    ends = [
        (index, end)
        for index, run in enumerate(labels)
        for end in _find_exposure_ends(run, settings.independent_rows)
    ]
    min_rows = MIN_WINDOWS_PER_EXPOSURE * sum(settings.windowing.frame_rows)
    tail_rows = 1 if settings.independent_rows else max(min_rows, max_rows // len(ends))
    count = min(len(ends), max(1, max_rows // tail_rows))
    masks = [np.zeros(len(run), bool) for run in labels]
    for position in np.linspace(0, len(ends) - 1, count).round().astype(int).tolist():
        index, end = ends[position]
        masks[index][max(0, end - tail_rows) : end] = True
    return masks


def _find_exposure_ends(labels: NDArray[np.float64], independent_rows: bool) -> list[int]:
    """Return the index after the last row of each labelled exposure."""
    is_last = np.diff(np.nan_to_num(labels, nan=-1.0), axis=0, append=-2.0).any(axis=1)
    is_labelled = np.isfinite(labels).any(axis=1)
    ends: list[int] = (np.flatnonzero(is_labelled & (is_last | independent_rows)) + 1).tolist()
    return ends
