"""A simulated TeraFlash that saves shots of sugar pellets, a plastic sheet and the empty beam."""

import io
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from vedette_hw.signal import Floats
from vedette_hw.source import FileSimulator
from vedette_hw.thz.physics import (
    LIGHT_MM_PER_PS,
    WATER_STRENGTHS,
    WATER_THZ,
    compute_lorentz_lines,
    compute_slab_log_transmission,
)
from vedette_hw.thz.shot import Curve, Shot

STEP_PS = 0.05
_FFT_SIZE = 8192  # long enough for echoes to decay before they wrap around
_FREQUENCY_THZ = np.fft.rfftfreq(_FFT_SIZE, STEP_PS).astype(np.float64)
_WATER = compute_lorentz_lines(
    _FREQUENCY_THZ, WATER_THZ, WATER_STRENGTHS, np.full(len(WATER_THZ), 0.007)
)


@dataclass(frozen=True)
class Material:
    refractive_index: float
    loss_per_mm: float  # the smooth absorbance at 1 THz
    peaks: tuple[tuple[float, float, float], ...] = ()  # THz, absorbance per mm, width in THz
    loss_power: float = 1.8


MATERIALS = {
    "lactose": Material(
        1.6, 0.15, ((0.53, 0.5, 0.03), (1.2, 0.1, 0.05), (1.375, 1.6, 0.055), (1.81, 0.25, 0.07))
    ),
    "glucose": Material(1.6, 0.3, ((1.28, 0.12, 0.08), (1.435, 1.5, 0.06), (2.08, 0.9, 0.11))),
    "plastic": Material(1.55, 0.4),
    "fructose": Material(1.6, 0.25, ((1.32, 0.15, 0.15), (1.715, 1.6, 0.13), (2.14, 1.7, 0.14))),
    "empty": None,
}


def simulate_trace(
    rng: np.random.Generator,
    material: Material | None = None,
    thickness_mm: float = 1.0,
    humidity: float = 0.3,
    noise: float = 1e-4,
    pulse_ps: float = 0.17,
) -> Curve:
    """`humidity` is the absorbance of a strong water line. `noise` is relative to the pulse."""
    f = _FREQUENCY_THZ
    source = 1j * f * np.exp(-2 * np.pi * f * pulse_ps - (f / 3) ** 2 - 2j * np.pi * f * 15)
    log_transmission = -humidity * _WATER / 2
    if material:
        centres, heights, widths = np.reshape(material.peaks, (-1, 3)).T
        loss = material.loss_per_mm * f**material.loss_power + compute_lorentz_lines(
            f, centres, heights, widths
        )
        delay_ps = (material.refractive_index - 1) * thickness_mm / LIGHT_MM_PER_PS
        log_transmission += compute_slab_log_transmission(
            f, material.refractive_index, delay_ps, thickness_mm * loss.real
        )
        log_transmission -= thickness_mm * loss / 2 + 2j * np.pi * f * delay_ps
    field: Floats = np.fft.irfft(source * np.exp(log_transmission))[:1400]
    field /= np.abs(np.fft.irfft(source)).max()
    return Curve(
        np.arange(1400, dtype=np.float64) * STEP_PS, 100 * (field + rng.normal(0, noise, 1400))
    )


def simulate_shot(
    rng: np.random.Generator, material: Material | None, thickness_mm: float = 1.0
) -> Shot:
    """Simulate a sample and its reference, at slightly different humidities."""
    humidity = rng.uniform(0.1, 1.0)
    sample = simulate_trace(rng, material, thickness_mm, humidity * rng.uniform(0.9, 1.1))
    return Shot(sample, simulate_trace(rng, humidity=humidity))


def encode_toptica_csv(sample: Curve, reference: Curve | None = None) -> bytes:
    header = "Time_abs/ps, Signal/nA" + (", Ref.signal/nA" if reference else "")
    table = np.column_stack([*sample, *(reference[1:] if reference else ())])
    text = io.BytesIO()
    np.savetxt(text, table, "%12.6f", ",", "\r\n", header, comments="")
    return text.getvalue()


def _generate_files(seed: int) -> Iterator[tuple[str, bytes]]:
    rng = np.random.default_rng(seed)
    for number, (name, material) in enumerate(itertools.cycle(MATERIALS.items()), 1):
        shot = simulate_shot(rng, material, rng.uniform(0.8, 1.6))
        assert shot.sample
        yield f"{number:06d}_{name}.csv", encode_toptica_csv(shot.sample, shot.reference)


SIMULATOR = FileSimulator(_generate_files, every_s=3.0)
