"""Radar sweeps against wradlib's Gabella filter, and radar files against xradar."""

import os
import tempfile
import warnings
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from harness import (
    COMMAND,
    Bound,
    Row,
    Size,
    build_command,
    build_peer_command,
    make_sizes,
    measure_calls,
    measure_commands,
)
from vedette_edge.bundle import load_bundle
from vedette_edge.pipeline import Pipeline
from vedette_hw.files import read_recording
from vedette_hw.radar.hdf5.volume import read_sweeps
from vedette_hw.radar.pictures.profile import ProfileSet
from vedette_hw.radar.sweep import SPEC, Sweep

DATA = Path(os.environ.get("VEDETTE_DATA", Path(__file__).parents[2] / "shared" / "data"))
SWEEPS = {
    "dry": "sehem/sehem_scan_*",
    "storms and mountains": "aucap/*",
    "rain at 1 km gates": "opera2015/frale_*",
    "rain in 9 gates of 10": "debox/2014-11-16*",
}
PICTURES = {"GIF": "images/radar1.GIF", "PNG": "images/Z9735_20180304125031*"}


def measure_rows():
    for measure in (
        measure_sweeps,
        measure_command,
        measure_volume_reading,
        measure_picture_reading,
    ):
        yield from measure()


def find_data_file(pattern):
    return next((DATA / "radar").glob(pattern))


def measure_sweeps():
    from wradlib.classify import filter_gabella

    pipeline = Pipeline(load_bundle("radar"), SPEC)
    for name, pattern in SWEEPS.items():
        sweep = min(read_sweeps(find_data_file(pattern)), key=lambda item: item.elevation_deg)
        rays, gates = sweep.dbz.shape
        for size in make_sizes(rays * (gates // 4), rays * gates, "gates"):
            dbz = np.tile(sweep.dbz, 10)[:, : size.count // rays].copy()
            filled = np.nan_to_num(dbz, nan=-32).clip(-32).astype(float)
            ours, theirs = measure_calls(
                partial(pipeline.push_chunk, replace(sweep, dbz=dbz).to_chunk()),
                partial(filter_gabella, filled, wsize=3, tr1=9, n_p=8),
            )
            assert ours.answer[0]["clutter_gates"] > 0
            yield Row(f"Sweep, {name}", "wradlib filter_gabella", ours, theirs, 1 / 3, size=size)


def measure_command():
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        volumes = [directory / f"{number}.h5" for number in range(10)]
        for volume in volumes:
            volume.write_bytes(find_data_file("aucap/*").read_bytes())
        inputs = [find_data_file(SWEEPS["dry"])], volumes[:1], volumes
        for size, paths in zip(make_sizes(1, 14, "sweeps"), inputs, strict=True):
            ours, theirs = measure_commands(
                build_command("edge-run", "--masks", directory / "masks", "--input", *paths),
                build_peer_command("radar.py", directory, *paths),
                rounds=1 if size.name == "10x" else 2,
            )
            assert len(ours.answer.splitlines()) == len(theirs.answer.splitlines()) == size.count
            peer = "xradar and wradlib"
            yield Row("Radar files to masks", peer, ours, theirs, interface=COMMAND, size=size)


def measure_volume_reading():
    import xradar

    files = (
        ("ODIM_H5", "small", SWEEPS["dry"], xradar.io.open_odim_datatree),
        ("ODIM_H5", "usual", "aucap/*", xradar.io.open_odim_datatree),
        ("CfRadial", "small", "quirks/*_ppi.nc", xradar.io.open_cfradial1_datatree),
        ("CfRadial", "usual", "chlem/*", xradar.io.open_cfradial1_datatree),
        ("GAMIC", "usual", "debox/2014-11-16*", xradar.io.open_gamic_datatree),
    )
    for file_format, size_name, pattern, open_tree in files:
        path = find_data_file(pattern)
        quantity = next(read_sweeps(path)).quantity.replace("UH", "DBTH")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # xradar remarks on every sweep's times
            ours, theirs = measure_calls(
                partial(read_reflectivity, path),
                partial(read_with_xradar, open_tree, path, quantity),
            )
        peaks = [[np.nanmax(dbz) for dbz in item.answer] for item in (ours, theirs)]
        np.testing.assert_allclose(*peaks, atol=1e-3)
        size = Size(size_name, sum(dbz.size for dbz in ours.answer), "gates")
        yield Row(f"Read {file_format}", "xradar", ours, theirs, size=size)


def read_reflectivity(path):
    return [Sweep.from_chunk(chunk).dbz for chunk in read_recording(path)]


def read_with_xradar(open_tree, path, quantity):
    with open_tree(path) as tree:
        return [tree[name][quantity].to_numpy() for name in tree.match("sweep_*").children]


def measure_picture_reading():
    for (file_format, pattern), size_name in zip(PICTURES.items(), ("small", "usual"), strict=True):
        path = find_data_file(pattern)
        width, height = decode_image(path).size
        profile = next(ProfileSet({}).iter_builtin_profiles(width, height))
        ours, theirs, decoding = measure_calls(
            partial(read_reflectivity, path),
            partial(convert_with_scipy, path, profile),
            partial(decode_image, path),
        )
        is_echo = np.isfinite(theirs.answer)
        assert np.mean(ours.answer[0][is_echo] == theirs.answer[is_echo]) > 0.95
        bound = Bound("Pillow's decoder", decoding.seconds / ours.seconds)
        size = Size(size_name, width * height, "pixels")
        yield Row(
            f"Read a radar {file_format}", "Pillow and SciPy", ours, theirs, size=size, bound=bound
        )


def decode_image(path):
    with Image.open(path) as image:
        image.load()
        return image


def convert_with_scipy(path, profile):
    """The nearest colour at each gate. It leaves map lines as holes, which we fill."""
    from scipy.spatial import KDTree

    left, top, right, _ = profile.plot
    fractions = (np.arange(profile.gates) + 0.5) / profile.gates
    offsets = np.outer(np.exp(1j * np.radians(np.arange(0.5, 360))), fractions) * (right - left) / 2
    rows, columns = top + (right - left) / 2 - offsets.real, (left + right) / 2 + offsets.imag
    colours = np.asarray(decode_image(path).convert("RGB"))[rows.astype(int), columns.astype(int)]
    scale = KDTree([list(bytes.fromhex(colour)) for colour in profile.colours])
    _, steps = scale.query(colours, distance_upper_bound=45)
    return np.append(profile.compute_midpoints_dbz(), np.nan)[steps]
