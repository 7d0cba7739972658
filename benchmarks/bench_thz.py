"""THz identification, file readers and optical constants. The shots are simulated.

The peer for a verdict is the paper's image CNN behind SciPy, in int8 on the same interpreter. It
is the network of `--arch cnn`, untrained, since its weights do not change its time.
"""

import json
import tempfile
from functools import partial
from pathlib import Path

import h5py
import numpy as np
from scipy import signal

from harness import (
    COMMAND,
    Row,
    build_command,
    build_peer_command,
    make_sizes,
    measure_calls,
    measure_commands,
)
from peers import thz as paper
from vedette_edge.apps.thz.optics import compute_optical_constants
from vedette_edge.apps.thz.preprocessing.transform import ShotTransformer
from vedette_edge.bundle import load_bundle
from vedette_edge.pipeline import Pipeline
from vedette_hw.sim import thz as simulated
from vedette_hw.thz.reference import read_shots
from vedette_hw.thz.shot import SPEC, Curve, Shot

CNN = "SciPy and image CNN"
POINTS = make_sizes(700, 3500, "points")  # over 70 ps
THICKNESS_MM = 1.0


def measure_rows():
    yield from measure_identification()
    yield from measure_text_reading()
    yield from measure_hdf5_reading()
    yield from measure_constants()


def simulate_lactose(points, seed=0):
    shot = simulated.simulate_shot(
        np.random.default_rng(seed), simulated.MATERIALS["lactose"], THICKNESS_MM
    )
    time_ps = np.arange(points) * 70 / points
    traces = (shot.sample, shot.reference)
    return Shot(*(Curve(time_ps, signal.resample(item.y, points)) for item in traces))


def write_image_cnn(path):
    from vedette_converters.quantization.convert import QuantizationDataset
    from vedette_converters.quantization.tolerance import Metrics, QuantizationTolerance
    from vedette_training.fitting import convert_network
    from vedette_training.thz import networks

    images = np.float32(np.random.default_rng(0).random((4, paper.HEIGHT, paper.BINS, 1)) < 0.01)
    dataset = QuantizationDataset(images, images, lambda _scores: Metrics())
    network = networks.build_cnn(images.shape[1:], 10)
    path.write_bytes(convert_network(network, dataset, QuantizationTolerance()).flatbuffer)
    return path


def measure_identification():
    pipeline = Pipeline(load_bundle("thz"), SPEC)
    with tempfile.TemporaryDirectory() as name:
        model = write_image_cnn(Path(name, "cnn.tflite"))
        for size in POINTS:
            shot = simulate_lactose(size.count)
            identify = paper.create_identifier(model, *shot.reference)
            ours, theirs = measure_calls(
                partial(pipeline.push_chunk, shot.to_chunk()), partial(identify, shot.sample.y)
            )
            assert ours.answer[0]["label"] == "lactose"
            yield Row("THz trace to verdict", CNN, ours, theirs, target=5, size=size)
        (reference := Path(name, "air.csv")).write_bytes(
            simulated.encode_toptica_csv(simulate_lactose(1400).reference)
        )
        texts = [
            simulated.encode_toptica_csv(simulate_lactose(1400, seed).sample) for seed in range(20)
        ]
        for size in make_sizes(1, 200, "files"):
            files = [Path(name, f"{number}.csv") for number in range(size.count)]
            for number, path in enumerate(files):
                path.write_bytes(texts[number % len(texts)])
            line = build_command("edge-run", "--reference", reference, "--input", *files)
            ours, theirs = measure_commands(
                line, build_peer_command("thz.py", model, reference, *files), rounds=2
            )
            labels = [json.loads(item)["label"] for item in ours.answer.splitlines()]
            assert labels == ["lactose"] * len(theirs.answer.splitlines())
            yield Row("THz files to verdicts", CNN, ours, theirs, interface=COMMAND, size=size)


def read_all_shots(path):
    return list(read_shots(path))


def measure_text_reading():
    with tempfile.TemporaryDirectory() as name:
        toptica, menlo = Path(name, "toptica.csv"), Path(name, "menlo.txt")
        for size in POINTS:
            shot = simulate_lactose(size.count)
            toptica.write_bytes(simulated.encode_toptica_csv(shot.sample, shot.reference))
            header = "Menlo Systems GmbH\nTime [ps]\tTHz Signal [a.u.]"
            np.savetxt(menlo, np.column_stack(shot.sample), "%.8f", "\t", header=header)
            for feature, path, peer in (
                ("Toptica CSV", toptica, paper.read_csv),
                ("Menlo text", menlo, partial(np.loadtxt, unpack=True)),
            ):
                ours, theirs = measure_calls(partial(read_all_shots, path), partial(peer, path))
                np.testing.assert_allclose(ours.answer[0].sample, theirs.answer[:2])
                yield Row(feature, "np.loadtxt", ours, theirs, size=size)


def _read_with_pydotthz(path):
    from pydotthz import DotthzFile

    with DotthzFile(path) as file:
        return [
            (item.datasets["Sample"][:], item.datasets["Reference"][:], item.metadata["Thickness"])
            for item in map(file.__getitem__, file.keys())
        ]


def _read_with_h5py(path):
    with h5py.File(path) as file:
        return [
            [
                np.hstack([raw[f"{trace}/{axis}"][:] for axis in ("xdata", "ydata")])
                for trace in ("sample", "Current Reference/sample")
            ]
            + [raw["sample"].attrs["SampleName"]]
            for raw in file["TerapulseDocument/Measurements/Spectra Data"].values()
        ]


def measure_hdf5_reading():
    shot = simulate_lactose(3500)
    with tempfile.TemporaryDirectory() as name:
        dotthz, teraview = Path(name, "pellets.thz"), Path(name, "pellets.tprj")
        for size in make_sizes(1, 20, "shots"):
            with h5py.File(dotthz, "w") as dotthz_file, h5py.File(teraview, "w") as teraview_file:
                for number in range(size.count):
                    group = dotthz_file.create_group(f"pellet {number}")
                    group["ds1"], group["ds2"] = map(np.column_stack, (shot.sample, shot.reference))
                    group.attrs.update(
                        dsDescription="Sample,Reference", mdDescription="Thickness", md1=1.0
                    )
                    raw = teraview_file.create_group(
                        f"TerapulseDocument/Measurements/Spectra Data/{number}"
                    )
                    for prefix, trace in (
                        ("", shot.sample),
                        ("Current Reference/", shot.reference),
                    ):
                        raw[f"{prefix}sample/xdata"] = trace.x[:, np.newaxis]
                        raw[f"{prefix}sample/ydata"] = trace.y[:, np.newaxis]
                    raw["sample"].attrs["SampleName"] = "pellet"
            for feature, path, peer_name, peer in (
                ("dotThz", dotthz, "pydotthz", _read_with_pydotthz),
                ("TeraView project", teraview, "h5py", _read_with_h5py),
            ):
                ours, theirs = measure_calls(partial(read_all_shots, path), partial(peer, path))
                np.testing.assert_array_equal(ours.answer[-1].sample, theirs.answer[-1][0].T)
                yield Row(feature, peer_name, ours, theirs, size=size)


def _compute_index(shot):
    spectrum = ShotTransformer().compute_spectrum(shot)
    return spectrum.frequency_thz, compute_optical_constants(
        spectrum, THICKNESS_MM
    ).refractive_index


def _compute_index_with_thzpy(shot):
    from thzpy.timedomain import common_window
    from thzpy.transferfunctions import uniform_slab

    traces = [np.array(item[::-1]) for item in (shot.sample, shot.reference)]
    constants = uniform_slab(
        THICKNESS_MM, *common_window(traces, 14, "hanning"), all_optical_constants=True
    )
    return constants["frequency"], np.real(constants["refractive_index"])


def measure_constants():
    for size in POINTS:
        shot = simulate_lactose(size.count)
        ours, theirs = measure_calls(
            partial(_compute_index, shot), partial(_compute_index_with_thzpy, shot)
        )
        assert abs(np.interp(1.0, *ours.answer) - np.interp(1.0, *theirs.answer)) < 0.01
        yield Row("THz optical constants", "thzpy", ours, theirs, size=size)
