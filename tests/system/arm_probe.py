"""Run the kernels and the built-in bundles, and save what came out in the file that is named."""

import platform
import sys

import numpy as np
from llvmlite.binding import get_host_cpu_name

from vedette_edge import kernels
from vedette_edge.bundle import load_bundle
from vedette_hw.util.plugins import list_plugins, load_plugin

random = np.random.default_rng(0)
signal = random.normal(size=3000)
image = random.integers(0, 16, (24, 20), np.uint8)
results = {
    "savgol": kernels.savgol(signal, 11, 3),
    "zero_crossing_rate": kernels.zero_crossing_rate(signal, 100, 30),
    "glcm_map": kernels.glcm_map(image, 16, 5),
    "BandPass": kernels.BandPass(0.5, 8, 100).push(signal.reshape(-1, 3)),
    "StaLta": kernels.StaLta(20, 400).push(signal),
    "infrasound_features": kernels.infrasound_features(signal, 100),
}
if sys.argv[2:] == ["--bundles"]:
    names = [
        name for name in list_plugins("application") if load_plugin("application", name).builtin
    ]
    # Loading runs the known answers, and raises if they come out wrong.
    results["bundles"] = [load_bundle(name).manifest.application for name in names]
np.savez(sys.argv[1], processor=[platform.machine(), get_host_cpu_name()], **results)
