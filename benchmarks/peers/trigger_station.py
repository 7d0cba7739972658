"""One live channel with pyserial, SciPy and STA/LTA. Usage: trigger_station.py PORT RATE_HZ."""

import json
import sys

import numpy as np
import serial
from array_station import read_blocks
from scipy import signal

rate_hz = float(sys.argv[2])
sos = signal.butter(4, (0.5, 8), "bandpass", fs=rate_hz, output="sos")
band, averages, was_on = np.zeros((len(sos), 2)), {1: np.zeros(1), 60: np.zeros(1)}, False
port = serial.Serial(sys.argv[1], 115200)
print("Ready", file=sys.stderr)
for second, (_, block) in enumerate(read_blocks(port, round(rate_hz)), 1):
    filtered, band = signal.sosfilt(sos, block[:, 0], zi=band)
    powers = []
    for span_s, state in averages.items():
        alpha = 1 / (span_s * rate_hz)
        power, averages[span_s] = signal.lfilter([alpha], [1, alpha - 1], filtered**2, zi=state)
        # Correct the bias of the zero initial state.
        powers.append(power / -np.expm1(-second / span_s))
    is_on = (powers[0] > 4 * powers[1]).any()
    if is_on and not was_on:
        print(json.dumps({"kind": "detection", "offset_s": second}), flush=True)
    was_on = is_on
