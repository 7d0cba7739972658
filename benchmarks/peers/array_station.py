"""An array station as one would write it with pyserial and SciPy.

Usage: array_station.py PORT PLAN.json MODEL.tflite. It prints each arrival, and stores nothing.
"""

import json
import sys
from pathlib import Path

import numpy as np
import serial
from ai_edge_litert.interpreter import Interpreter
from scipy import fft, signal, stats

MIN_RELATIVE_POWER = 0.7
HISTORY_S = 300


class Band:
    def __init__(self, plan, positions_m, rate_hz):
        self.rows, self.hop_ticks, self.grid = plan["rows"], plan["hop"], np.array(plan["grid"])
        self.is_slow = plan["low_hz"] < 1
        hz = fft.rfftfreq(self.rows, 1 / rate_hz)
        self.bins = (hz >= plan["low_hz"]) & (hz <= plan["high_hz"])
        self.taper = signal.windows.tukey(self.rows, 0.5)[:, None]
        leads_s = self.grid @ positions_m.T
        self.steering = np.exp(-2j * np.pi * hz[self.bins, None, None] * leads_s)

    def compute_beam(self, history):
        """Return the relative power and the slowness of the strongest delay-and-sum beam."""
        spectra = fft.rfft(history[-self.rows :] * self.taper, axis=0)[self.bins]
        power = (np.abs(self.steering @ spectra[..., None]) ** 2).sum(axis=0)[:, 0]
        total_power = history.shape[1] * (np.abs(spectra) ** 2).sum()
        return power.max() / total_power, self.grid[power.argmax()]


def compute_features(wave, rate_hz):
    wave = signal.sosfilt(signal.butter(4, (0.5, 8), "bandpass", fs=rate_hz, output="sos"), wave)
    hz, power = signal.periodogram(wave, rate_hz)
    crossings_hz = np.count_nonzero(np.diff(np.signbit(wave))) * rate_hz / len(wave)
    amplitudes = np.abs(wave).max(), wave.mean(), wave.var(), np.sqrt(np.mean(wave**2))
    entropy = stats.entropy(power)
    return np.array(
        [*amplitudes, stats.skew(wave), crossings_hz, entropy, hz @ power / power.sum()]
    )


def classify_features(model, values):
    """Inference time is independent of the input, so the features are tiled to its shape."""
    [source], [result] = model.get_input_details(), model.get_output_details()
    step, zero = source["quantization"]
    quantized = np.clip(np.rint(values / step) + zero, -128, 127).astype(np.int8)
    model.set_tensor(source["index"], np.resize(quantized, source["shape"]))
    model.invoke()
    return int(model.get_tensor(result["index"]).argmax())


def read_blocks(port, rows):
    block = []
    while True:
        try:
            time_s, *values = map(float, port.readline().split(b","))
        except ValueError:
            continue
        block.append(values)
        if len(block) == rows:
            yield time_s, np.array(block)
            block = []


def main(device, plan_path, model_path):
    plan = json.loads(Path(plan_path).read_text())
    rate_hz, positions_m = plan["rate_hz"], np.array(plan["positions_m"])
    bands = [Band(band_plan, positions_m, rate_hz) for band_plan in plan["bands"]]
    model = Interpreter(model_path, num_threads=1)
    model.allocate_tensors()
    sos = signal.butter(4, 0.1, "highpass", fs=rate_hz, output="sos")
    state = np.zeros((len(sos), 2, len(positions_m)))
    history, hits = np.zeros((round(HISTORY_S * rate_hz), len(positions_m))), []
    port = serial.Serial(device, 115200)
    print("Ready", file=sys.stderr)
    for tick, (time_s, block) in enumerate(read_blocks(port, plan["tick"]), 1):
        filtered, state = signal.sosfilt(sos, block, axis=0, zi=state)
        history = np.concatenate([history[len(block) :], filtered])
        for band in bands:
            if tick % band.hop_ticks == 0 and tick * len(block) >= band.rows:
                relative_power, slowness = band.compute_beam(history)
                if relative_power > MIN_RELATIVE_POWER and not band.is_slow:
                    hits.append((relative_power, time_s, *slowness))
        if hits and time_s - hits[-1][1] >= 10:
            _, _, east, north = np.mean(sorted(hits)[-2:], axis=0)
            wave = history[-round((time_s - hits[0][1] + 10) * rate_hz) :, 0]
            arrival = {
                "back_azimuth_deg": np.degrees(np.arctan2(east, north)) % 360,
                "label": classify_features(model, compute_features(wave, rate_hz)),
            }
            print(json.dumps(arrival), flush=True)
            hits = []


if __name__ == "__main__":
    main(*sys.argv[1:])
