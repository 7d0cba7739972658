"""Signal conditioning: ADC counts to conductance, and temperature and humidity compensation."""

import numpy as np
from numpy.typing import ArrayLike

from vedette_edge.apps.gas.options import GasOptions
from vedette_edge.apps.gas.settings import Circuit, Climate, GasSettings
from vedette_edge.manifest import Manifest, MismatchError
from vedette_hw.signal import Floats, normalize_channel_name

CLIMATE_CHANNELS = 2
VALID_CLIMATE_RANGE = ((-40.0, 0.0), (85.0, 100.0))  # minimum and maximum (°C, % RH)


def select_circuit(manifest: Manifest, options: GasOptions) -> Circuit | None:
    """Return this unit's circuit, or else the one used in training."""
    training_circuit = manifest.settings_as(GasSettings).circuit
    if options.circuit and not training_circuit:
        raise MismatchError(
            f"Model {manifest.title} was trained on raw values, not on resistance: "
            "remove [gas.circuit] from the config, or train with --circuit."
        )
    return options.circuit or training_circuit


def compute_resistance_ohms(counts: ArrayLike, circuit: Circuit, load_ohms: ArrayLike) -> Floats:
    """The result is infinite at the lower rail, and 0 at the upper rail or the supply voltage."""
    fraction = np.asarray(counts, np.float64) / (2**circuit.adc_bits - 1)
    load_v = fraction.clip(min=0.0) * circuit.vref_v * circuit.divider
    with np.errstate(divide="ignore"):
        ohms = np.asarray(load_ohms) * (circuit.supply_v / load_v - 1)
    return np.where(fraction >= 1, 0.0, ohms.clip(min=0.0))


def to_absolute_humidity(climate_columns: Floats) -> Floats:
    """Convert rows of (°C, % RH) to (°C, g/m3) by the Magnus formula. Invalid rows become NaN."""
    minimum, maximum = VALID_CLIMATE_RANGE
    is_valid = ((climate_columns >= minimum) & (climate_columns <= maximum)).all(1, keepdims=True)
    celsius, percent = np.where(is_valid, climate_columns, np.nan).T
    vapour_hpa = percent / 100 * 6.112 * np.exp(17.62 * celsius / (243.12 + celsius))
    return np.column_stack([celsius, 216.7 * vapour_hpa / (273.15 + celsius)])


class Conditioner:
    def __init__(
        self, channels: tuple[str, ...], circuit: Circuit | None, climate: Climate | None
    ) -> None:
        self.sensors = channels[:-CLIMATE_CHANNELS] if climate else channels
        self._circuit, self._climate = circuit, climate
        loads = _get_loads_ohms(circuit, self.sensors) if circuit else {}
        self._adc_columns, self._loads_ohms = list(loads), list(loads.values())
        self._last_climate = np.array([climate.mean if climate else (0.0, 0.0)])

    def __call__(self, samples: Floats) -> Floats:
        """Return the sensor columns. ADC counts are converted to microsiemens."""
        values = samples[:, : len(self.sensors)].copy()
        if self._circuit:
            ohms = compute_resistance_ohms(
                values[:, self._adc_columns], self._circuit, self._loads_ohms
            )
            with np.errstate(divide="ignore"):
                values[:, self._adc_columns] = 1e6 / ohms
        if climate := self._climate:
            climate_rows = self._fill_forward(to_absolute_humidity(samples[:, -CLIMATE_CHANNELS:]))
            change = climate_rows.clip(climate.minimum, climate.maximum) - climate.mean
            values *= np.exp(-change[:, :1] * climate.slopes[0] - change[:, 1:] * climate.slopes[1])
        return values

    def _fill_forward(self, climate_rows: Floats) -> Floats:
        """Replace missing rows with the last valid one, since the climate changes slowly."""
        climate_rows = np.concatenate([self._last_climate, climate_rows])
        climate_rows = climate_rows[
            np.maximum.accumulate(np.arange(len(climate_rows)) * ~np.isnan(climate_rows[:, 0]))
        ]
        self._last_climate = climate_rows[-1:]
        return climate_rows[1:]


def _get_loads_ohms(circuit: Circuit, sensors: tuple[str, ...]) -> dict[int, float]:
    if not isinstance(circuit.load_ohms, dict):
        return dict.fromkeys(range(len(sensors)), circuit.load_ohms)
    loads = {normalize_channel_name(name): ohms for name, ohms in circuit.load_ohms.items()}
    keys = [normalize_channel_name(name) for name in sensors]
    if not loads.keys() & set(keys):
        raise MismatchError(f"load_ohms in [gas.circuit] names none of {', '.join(sensors)}.")
    return {column: loads[key] for column, key in enumerate(keys) if key in loads}
