"""Gas readings from an RBF SVR in scikit-learn. Usage: gas.py MODEL.pickle FILE.csv|PORT."""

import json
import pickle
import sys
from collections import deque
from pathlib import Path

import numpy as np

LAGS = np.array([2, 5, 10, 20, 30])
WINDOW = LAGS[-1] + 1


def compute_features(samples):
    logarithms, rows = np.log(samples), np.arange(LAGS[-1], len(samples))
    return np.hstack(
        [logarithms[rows], *(logarithms[rows] - logarithms[rows - lag] for lag in LAGS)]
    )


def fit(samples, y_true):
    from sklearn.compose import TransformedTargetRegressor
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler
    from sklearn.svm import SVR

    svr = TransformedTargetRegressor(SVR(C=3), transformer=StandardScaler())
    return make_pipeline(StandardScaler(), svr).fit(
        compute_features(samples)[::2], y_true[LAGS[-1] :: 2]
    )


def print_readings(model, table):
    for time_s, value in zip(
        table[LAGS[-1] :, 0], model.predict(compute_features(table[:, 1:])), strict=True
    ):
        print(json.dumps({"kind": "reading", "offset_s": time_s, "values": {"gas": value}}))


def read_port(model, device):
    import serial

    port, window = serial.Serial(device, 115200), deque(maxlen=int(WINDOW))
    print("Ready", file=sys.stderr)
    while True:
        try:
            window.append([float(field) for field in port.readline().split(b",")])
        except ValueError:
            continue
        if len(window) == WINDOW:
            print_readings(model, np.array(window))
            sys.stdout.flush()


if __name__ == "__main__":
    fitted = pickle.loads(Path(sys.argv[1]).read_bytes())
    if Path(sys.argv[2]).is_file():
        print_readings(fitted, np.loadtxt(sys.argv[2], delimiter=",", skiprows=1))
    else:
        read_port(fitted, sys.argv[2])
