"""Convert a spectrum to the input of a model."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vedette_edge.apps.thz.optics import MIN_DELAY_PS, Slab, fit_slab
from vedette_edge.apps.thz.preprocessing.cleaning import Singles, clean_absorbance
from vedette_edge.apps.thz.settings import Stages
from vedette_edge.apps.thz.spectrum import STEP_THZ, Spectrum, UnusableShotError
from vedette_edge.kernels.jit import kernel, summing_kernel
from vedette_edge.kernels.smoothing import savgol
from vedette_hw.signal import Floats

SMOOTHING = (9, 2)  # window and order
MIN_BAND_THZ = 0.6
IMAGE_HEIGHT = 160
_CURVE_SHAPES = {"plain": (-1,), "column": (-1, 1), "sequence": (-1, 16)}
INPUT_LIMIT = 4.0  # inputs are clipped to this, which keeps the int8 step small
TRACE_FLOOR = 0.02  # absorbance that drift alone can cause; normalization does not amplify it
THIN_FILM_DELAY_PS = 0.2  # below this delay, drift dominates the measured loss
MIN_SHAPE_ABSORBANCE = 0.4  # below this, drift dominates the shape of the spectrum
OPTICS_GAIN = 2.0


@dataclass(eq=False, slots=True)
class PreprocessedSpectrum:
    spectrum: Spectrum  # within the model's band
    absorbance: Floats  # cleaned and smoothed
    detail: Floats  # the absorbance minus its quadratic baseline
    absorbance_std: float
    slab: Slab | None
    inputs: NDArray[Any]


def preprocess_spectrum(full_spectrum: Spectrum, stages: Stages) -> PreprocessedSpectrum:
    spectrum = full_spectrum.crop_band(stages.first_bin, stages.end_bin)
    count, bins = len(spectrum.absorbance), stages.end_bin - stages.first_bin
    min_count = min(round(MIN_BAND_THZ / STEP_THZ), bins)
    if count < min_count:
        raise UnusableShotError(
            f"Too little band: {count * STEP_THZ:.2f} THz of the model's are usable, "
            f"and {min_count * STEP_THZ:.2f} THz are needed."
        )
    if stages.optics and spectrum.lag_rad is None:
        raise UnusableShotError(
            "This model tells materials by their delay too: give it time traces."
        )
    absorbance = clean_absorbance(spectrum)
    if stages.smooth:
        absorbance = savgol(absorbance, *SMOOTHING)
    detail = np.empty(count)
    mean, std, detail_std = _subtract_parabola(absorbance, detail)
    floor = 1e-300 if spectrum.lag_rad is None else TRACE_FLOOR
    slab = None
    if stages.optics:
        slab, floor = fit_slab(spectrum), MIN_SHAPE_ABSORBANCE
    if stages.form == "shape":
        inputs = np.zeros(bins // 2 * 2 + 3)
        scales = 1 / math.hypot(std, floor), 1 / math.hypot(detail_std, floor, 0.02 * std)
        _fill_shape_inputs(
            absorbance, detail, mean, *scales, spectrum.first_bin - stages.first_bin, inputs
        )
        if slab:
            inputs = np.concatenate([inputs, _compute_optical_inputs(slab, absorbance)])
    else:
        inputs = _build_fixed_band_inputs(spectrum, (absorbance - mean) / max(std, floor), stages)
    return PreprocessedSpectrum(spectrum, absorbance, detail, std, slab, inputs)


@summing_kernel
def _subtract_parabola(values: Floats, detail: Floats) -> tuple[float, float, float]:
    """Fill `detail` with the residual of a quadratic fit. Return the mean and both RMS values."""
    count = len(values)
    middle, mean_square = (count - 1) / 2, (count**2 - 1) / 12
    mean = slope = curvature = curvature_norm = 0.0
    for index in range(count):
        x = index - middle
        mean += values[index]
        slope += values[index] * x
        curvature += values[index] * (x * x - mean_square)
        curvature_norm += (x * x - mean_square) ** 2
    mean, slope, curvature = mean / count, slope / (count * mean_square), curvature / curvature_norm
    before = after = 0.0
    for index in range(count):
        x = index - middle
        detail[index] = values[index] - mean - slope * x - curvature * (x * x - mean_square)
        before += (values[index] - mean) ** 2
        after += detail[index] ** 2
    return mean, math.sqrt(before / count), math.sqrt(after / count)


@kernel
def _fill_shape_inputs(
    values: Floats,
    detail: Floats,
    mean: float,
    scale: float,
    detail_scale: float,
    offset: int,
    inputs: Floats,
) -> None:
    """Layout: both curves at half resolution, the two band edges, and the log detail ratio."""
    half = (len(inputs) - 3) // 2
    for index in range(min(len(values), 2 * half - offset)):
        inputs[(offset + index) // 2] += (values[index] - mean) * scale / 4
        inputs[half + (offset + index) // 2] += detail[index] * detail_scale / 2
    inputs[-3] = INPUT_LIMIT * offset / half
    inputs[-2] = INPUT_LIMIT * (1 - (offset + len(values)) / (2 * half))
    inputs[-1] = 2 * math.log(scale / detail_scale) + 3
    for index in range(len(inputs)):
        inputs[index] = min(max(inputs[index], -INPUT_LIMIT), INPUT_LIMIT)


def _compute_optical_inputs(slab: Slab, absorbance: Floats) -> Floats:
    """Return the refractive index and the loss per ps of delay, both independent of thickness."""
    delay_ps = max(slab.delay_ps, MIN_DELAY_PS)
    f = np.array([0.5, 1.0, 1.5])
    loss = (slab.linear_loss + slab.square_loss * f) * f / (delay_ps + THIN_FILM_DELAY_PS)
    levels = np.add.reduceat(absorbance[:96], [0, 32, 64]) / 32
    excess = math.log((slab.refractive_index - 1) / 0.58)
    # The index has a coarse and a fine scale. The delay and the residual indicate its reliability.
    values = [
        excess,
        2 * math.tanh(4 * excess),
        math.log(delay_ps) / 2,
        2 * math.tanh(math.log(delay_ps / THIN_FILM_DELAY_PS)),
        *(np.arcsinh(levels / 0.1) / 2),
        math.log(slab.residual_rms + 0.003) / 2 + 2,
    ]
    scaled: Floats = OPTICS_GAIN * np.array([*values, *(np.arcsinh(loss / 0.05) - 2)])
    return scaled.clip(-INPUT_LIMIT, INPUT_LIMIT)


def _build_fixed_band_inputs(
    spectrum: Spectrum, normalized: Floats, stages: Stages
) -> NDArray[Any]:
    """Cover the bins from 0 THz to `stages.end_bin`, with edge values outside the usable band."""
    curve = np.pad(normalized, (spectrum.first_bin, stages.end_bin - spectrum.end_bin), "edge")
    if stages.form == "image":
        image = np.zeros((IMAGE_HEIGHT, len(curve)), np.float32)
        draw_curve(curve, image)
        return image[..., np.newaxis]
    return np.clip(curve, -INPUT_LIMIT, INPUT_LIMIT).reshape(_CURVE_SHAPES[stages.form])


@kernel
def draw_curve(curve: Floats, image: Singles) -> None:
    """Draw `curve` as a connected line of ones, scaled to the height, with its maximum at row 0."""
    low = high = curve[0]
    for value in curve:
        low, high = min(low, value), max(high, value)
    rows_per_unit = (len(image) - 1) / max(high - low, 1e-12)
    last = round((high - curve[0]) * rows_per_unit)
    for column in range(len(curve)):
        row = round((high - curve[column]) * rows_per_unit)
        for filled in range(min(row, last), max(row, last) + 1):
            image[filled, column] = 1
        last = row
