"""Every kernel gives the same results under NUMBA_DISABLE_JIT=1 as when it is compiled.

Run as a script, this file computes one case and writes the results, and the kernels that it called.
"""

import os
import pickle
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numba
import numpy as np
import pytest

from simulated_signals import simulate_signal
from support import ROOT, run_program
from vedette_edge import kernels
from vedette_edge.apps.thz.features import draw_curve
from vedette_edge.apps.thz.optics import fit_slab
from vedette_edge.apps.thz.preprocessing.transform import ShotTransformer
from vedette_edge.bundle import load_bundle
from vedette_edge.kernels import simd
from vedette_edge.pipeline import Pipeline
from vedette_hw.thz.shot import Curve, Shot
from vedette_hw.util.plugins import list_plugins, load_plugin


def run_public_kernels():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(7, 700))
    x[1, 300], x[2, 400:] = np.nan, 0
    image = rng.choice([0, 1, 254, 255], size=(9, 11))
    return [
        *(kernels.savgol(x[:2, :size], window, 2) for size, window in ((20, 5), (150, 41))),
        *(kernels.zero_crossing_rate(x, 100, hop) for hop in (1, 37)),
        *(kernels.StaLta(5, 50).push(row) for row in x[:3]),
        kernels.BandPass(0.5, 5, 100, order=3).push(x.T),  # 4 lanes, 2 lanes and 1 scalar
        kernels.infrasound_features(x, 50),
        kernels.infrasound_features(x[0, :5], 50),
        kernels.glcm_map(image, 256, 5),
    ]


def create_infrasound_variants(signal):
    """Return the array with a second, simultaneous wave, and one channel of it."""
    samples = signal.samples.copy()
    samples[:2000] += np.roll(samples[1000:], 900, axis=0)[:, ::-1]
    spec = replace(signal.spec.of_columns([0]), positions_m=None)
    return [replace(signal, samples=samples), replace(signal, spec=spec, samples=samples[:, :1])]


def create_thz_variants(shot, spectrum):
    """Return an oversampled, noisy trace with an opaque line, and an absorption spectrum."""
    rng, (times_ps, field) = np.random.default_rng(0), shot.sample
    frequency_thz = np.fft.rfftfreq(len(field), times_ps[1] - times_ps[0])
    field = np.fft.irfft(np.fft.rfft(field) * (abs(frequency_thz - 0.8) > 0.05), len(field))

    def oversample(curve):
        times_ps = np.linspace(curve.x[0], curve.x[-1], 8 * len(curve.x))
        noise = rng.normal(0, 0.005 * curve.y.max(), len(times_ps))
        return Curve(times_ps, np.interp(times_ps, *curve) + noise)

    return [
        Shot(oversample(Curve(times_ps, field)), oversample(shot.reference)).to_chunk(),
        Shot(absorption=Curve(spectrum.frequency_thz, spectrum.absorbance)).to_chunk(),
    ]


def run_application(name):
    bundle = load_bundle(name)  # also runs its known answers
    simulator = load_plugin("simulator", name)
    signal = simulate_signal(getattr(simulator, "demo", None) or simulator, 3000, 1)
    signals, results = [signal], []
    if name == "infrasound":
        signals = create_infrasound_variants(signal)
    elif name == "thz":
        shot = Shot.from_record(signal.records[0])
        spectrum = ShotTransformer().compute_spectrum(shot)
        signals += create_thz_variants(shot, spectrum)
        # The built-in model uses neither an image input nor the slab fit.
        image = np.zeros((32, 64), np.float32)
        draw_curve(spectrum.absorbance[:64], image)
        results += [image, list(fit_slab(spectrum))]
    for signal in signals:
        pipeline = Pipeline(bundle, signal.spec)
        events = pipeline.push_chunk(signal) + pipeline.finish()
        assert events
        # Temporary paths, and the times of simulated files, differ between processes.
        results += [{**event, "id": None, "input": None, "time": None} for event in events]
    return results


def run_case(name):
    return run_public_kernels() if name == "public" else run_application(name)


def run_uncompiled(name, directory):
    environment = {**os.environ, "NUMBA_DISABLE_JIT": "1", "PYTHONPATH": str(ROOT / "tests")}
    run_program(sys.executable, __file__, name, directory / "result", env=environment)
    return pickle.loads((directory / "result").read_bytes())


def list_kernels(package):
    return {
        (value.py_func.__code__.co_filename, value.__name__)
        for name, module in list(sys.modules.items())
        for value in (vars(module).values() if name.startswith(package) else ())
        if numba.extending.is_jitted(value) and value.__module__ == name
    }


def assert_close(actual, expected):
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys()
        assert_close([actual[key] for key in expected], list(expected.values()))
    elif isinstance(expected, list):
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_close(actual_item, expected_item)
    elif isinstance(expected, np.ndarray):
        np.testing.assert_allclose(actual, expected, rtol=1e-9, atol=1e-11)
    elif isinstance(expected, float):
        assert actual == pytest.approx(expected, rel=1e-4)
    else:
        assert actual == expected


@pytest.mark.slow
@pytest.mark.compiled
@pytest.mark.parametrize("name", ["public", *list_plugins("application")])
def test_uncompiled_results_match_compiled_results(name, tmp_path):
    expected, uncompiled = run_case(name), run_uncompiled(name, tmp_path)
    assert_close(uncompiled.results, expected)
    package = "vedette_edge.kernels." if name == "public" else f"vedette_edge.apps.{name}."
    assert list_kernels(package)
    assert not [function for _, function in list_kernels(package) - uncompiled.called_functions]


def test_uncompiled_vector_access_is_bounds_checked():
    script = f"import numpy, {simd.__name__} as simd; simd.load(numpy.zeros(10), 3)"
    environment = {**os.environ, "NUMBA_DISABLE_JIT": "1"}
    process = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True)
    assert b"IndexError: index 10 is out of bounds" in process.stderr


def main():
    called_functions, monitoring = set(), sys.monitoring

    def record_call(code, _offset):
        called_functions.add((code.co_filename, code.co_name))
        return monitoring.DISABLE

    monitoring.use_tool_id(monitoring.PROFILER_ID, "kernel calls")
    monitoring.register_callback(monitoring.PROFILER_ID, monitoring.events.PY_START, record_call)
    monitoring.set_events(monitoring.PROFILER_ID, monitoring.events.PY_START)
    results = run_case(sys.argv[1])
    output = SimpleNamespace(results=results, called_functions=called_functions.copy())
    Path(sys.argv[2]).write_bytes(pickle.dumps(output))


if __name__ == "__main__":
    main()
