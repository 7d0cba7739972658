"""ODIM_H5, CfRadial and GAMIC: real files, files with known contents, and cleaned copies."""

import gzip
import io
import subprocess
import sys

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import get_shared_path
from vedette_hw.errors import InputError
from vedette_hw.files import read_recording
from vedette_hw.radar.hdf5.cleaned import create_cleaned_copy
from vedette_hw.radar.hdf5.volume import read_sweep_pairs
from vedette_hw.radar.hdf5.writer import encode_volume
from vedette_hw.radar.sweep import Sweep
from vedette_hw.sim.radar import encode_odim

RAMP = np.arange(24, dtype=np.float32).reshape(8, 3)


def read_sweeps(path):
    return [Sweep.from_chunk(chunk) for chunk in read_recording(path)]


def get_real_file(pattern):
    directory, name = pattern.split("/")
    return next(get_shared_path(f"radar/{directory}").glob(name))


def write_odim(tmp_path, change=lambda file: None, count=1):
    sweep = Sweep(
        dbz=RAMP,
        azimuths_deg=np.arange(22.5, 360, 45),
        gate_m=500.0,
        time_s=1e9,
        elevation_deg=0.5,
        quantity="TH",
    )
    path = tmp_path / "volume"
    path.write_bytes(encode_odim([(sweep, RAMP - 1)] * count))
    with h5py.File(path, "r+") as file:
        change(file)
    return path


def set_attributes(group, **values):
    return lambda file: file.require_group(group).attrs.update(values)


@pytest.mark.parametrize(
    ("pattern", "quantity", "clutter", "kept"),
    [
        ("opera2015/frale*", "TH", 15_102, 56_688),
        ("opera2015/uklew*", "TH", 9_252, 4_861),  # undetect is 254
        ("aucap/*", "TH", 68_178, 47_080),  # nodata and undetect are both 0
        ("cawww/*", "TH", 7_291, 6_137),
        ("depro/*", "TH", 349, 165),  # 16 bits, and no suffix
        ("itgat/*", "TH", 25_525, 2_154),
        ("chlem/*", "reflectivity_hh_clut", 4_796, 5_912),
        ("debox/*08-10*", "UH", None, 96_323),
    ],
)
def test_real_files_give_expected_gate_counts(pattern, quantity, clutter, kept):
    counts = np.zeros(2, int)
    for sweep, filtered in read_sweep_pairs(get_real_file(pattern)):
        assert (sweep.quantity, sweep.is_filtered) == (quantity, False)
        assert (np.diff(sweep.azimuths_deg) >= 0).all()
        assert 0 <= sweep.azimuths_deg[0] < 1
        if sweep.elevation_deg <= 2:
            loss_db = (sweep.dbz - filtered)[sweep.dbz >= 20]
            counts += [np.sum(~(loss_db < 10)), np.sum(loss_db <= 3)]
    assert counts.tolist() == [clutter or counts[0], kept]


@pytest.mark.parametrize(
    ("pattern", "count", "unusable", "shape"),
    [
        ("quirks/knmi*", 14, 0, (360, 320)),
        ("quirks/*bewid*", 5, 0, (360, 960)),
        ("quirks/*selek*", 10, 1, (420, 120)),
        ("quirks/*ppi.nc", 1, 0, (40, 42)),
    ],
)
def test_nonstandard_files_are_read_as_filtered(pattern, count, unusable, shape):
    sweeps = read_sweeps(get_real_file(pattern))
    assert [item.number for item in sweeps] == list(range(1, count + 1))
    assert sum(bool(item.unusable) for item in sweeps) == unusable
    assert sweeps[0].dbz.shape == shape
    assert all(
        item.is_filtered and np.nanmax(item.dbz) < 80 for item in sweeps if not item.unusable
    )


@pytest.mark.parametrize(("name", "cause"), [("cartesian*", "ODIM IMAGE"), ("*rhi.nc", "RHI")])
def test_unsupported_products_are_rejected_with_cause(name, cause):
    with pytest.raises(InputError, match=cause):
        read_sweeps(get_real_file(f"quirks/{name}"))


def test_sweep_without_reflectivity_is_unusable():
    sweeps = read_sweeps(get_real_file("opera2015/ukcas*"))
    assert [item.unusable for item in sweeps].count("This sweep has no reflectivity.") == 5


@pytest.mark.parametrize(
    ("change", "first_deg", "first_row"),
    [
        (set_attributes("dataset1/where", a1gate=5), 22.5, 0),
        (set_attributes("dataset1/how", astart=-22.5), 0, 0),
        (set_attributes("dataset1/how", astart=-40.0), 27.5, 1),
        (set_attributes("dataset1/where", startaz=340.0, stopaz=20.0), 2.5, 4),
        (set_attributes("dataset1/how", startazA=(np.arange(8) * 45 + 90) % 360), 22.5, 6),
        (  # centred just short of north
            set_attributes(
                "dataset1/how",
                startazA=(np.arange(8) * 45 - 22.500001) % 360,
                stopazA=np.arange(8) * 45 + 22.5,
            ),
            0,
            0,
        ),
        (  # anticlockwise rotation
            set_attributes(
                "dataset1/how", startazA=np.arange(360, 0, -45), stopazA=np.arange(315, -1, -45)
            ),
            22.5,
            7,
        ),
    ],
)
def test_rays_are_sorted_by_azimuth(tmp_path, change, first_deg, first_row):
    (sweep,) = read_sweeps(write_odim(tmp_path, change))
    assert sweep.azimuths_deg[0] == first_deg
    assert sweep.dbz[0].tolist() == RAMP[first_row].tolist()


@pytest.mark.parametrize(("version", "rstart"), [("2_2", 0.9), ("2_4", 900.0)])
def test_rstart_unit_depends_on_version(tmp_path, version, rstart):
    def edit_file(file):
        file.attrs["Conventions"] = f"ODIM_H5/V{version}"
        file["dataset1/where"].attrs["rstart"] = rstart

    (sweep,) = read_sweeps(write_odim(tmp_path, edit_file))
    assert (sweep.ranges_m[0], sweep.time_s) == (1150, 1e9)


def replace_data(**dataset):
    def edit_file(file):
        del file["dataset1/data1/data"]
        file.create_dataset("dataset1/data1/data", **dataset)

    return edit_file


def test_nodata_may_be_nan(tmp_path):
    def edit_file(file):
        replace_data(data=np.where(RAMP == 4, np.nan, RAMP))(file)
        set_attributes("dataset1/data1/what", gain=1, offset=0, nodata=np.nan, undetect=7.0)(file)

    (sweep,) = read_sweeps(write_odim(tmp_path, edit_file))
    assert np.flatnonzero(np.isnan(sweep.dbz)).tolist() == [4, 7]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (replace_data(shape=(10**6, 10**6), dtype="u1", chunks=(9, 9)), "1,000,000 rays"),
        (replace_data(data=np.full((8, 3), b"rain")), "does not hold numbers"),
        (set_attributes("dataset1/where", rscale=0.0), "gates of 0 m"),
        (set_attributes("dataset1/where", elangle=np.nan), "angle is missing"),
        (lambda file: file["dataset1/where"].attrs.pop("rscale"), "rscale is missing"),
    ],
)
def test_corrupt_sweep_is_reported_after_valid_ones(tmp_path, change, cause):
    items = read_recording(write_odim(tmp_path, change, count=2))
    assert Sweep.from_chunk(next(items)).number == 2
    with pytest.raises(InputError, match=f"Sweep 1 of .*{cause}"):
        next(items)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"CDF\x01" + bytes(99), "nccopy"),
        (b"AR2V0006.001" + bytes(99), "NEXRAD"),
        (None, "cut-off"),
    ],
)
def test_unsupported_formats_are_rejected_with_remedy(tmp_path, content, cause):
    path = write_odim(tmp_path)
    path.write_bytes(content or path.read_bytes()[:3000])
    with pytest.raises(InputError, match=cause):
        read_sweeps(path)


@given(st.integers(0, 2**32))
def test_corrupt_array_raises_input_error(tmp_path_factory, seed):
    path = write_odim(tmp_path_factory.mktemp("damaged"))
    with h5py.File(path) as file:
        stored = file["dataset1/data1/data"].id.get_chunk_info(0)
    content = bytearray(path.read_bytes())
    offset = stored.byte_offset + seed % (stored.size - 4)
    content[offset : offset + 4] = bytes(255 - item for item in content[offset : offset + 4])
    path.write_bytes(content)
    with pytest.raises(InputError, match="Sweep 1"):
        read_sweeps(path)


def test_compressed_file_is_read(tmp_path):
    path = write_odim(tmp_path)
    path.write_bytes(gzip.compress(path.read_bytes()))
    assert read_sweeps(path)[0].dbz.tolist() == RAMP.tolist()


def write_cfradial(path, layout):
    """Two sweeps of four rays, in packed integers. Each begins in the south."""

    def fill_group(group, rays):
        group["azimuth"] = np.tile([180, 270, 0, 90], 2)[rays]
        group["range"] = [150.0, 250, 350]
        group["time"] = np.arange(8.0)[rays]
        group["time"].attrs["units"] = "seconds since 2001-09-09T01:46:40Z"
        packed = (10 * (RAMP[rays] - 5)).astype("i2")
        group["DBZ"] = packed.ravel() if layout == "ragged" else packed
        group["DBZ"].attrs.update(scale_factor=0.1, add_offset=5, _FillValue=np.int16(180))

    with h5py.File(path, "w") as file:
        if layout == "groups":
            file["sweep_group_name"] = [b"sweep_0", b"sweep_1"]
            for index, angle in enumerate([-0.2, 1.5]):
                group = file.create_group(f"sweep_{index}")
                fill_group(group, slice(4 * index, 4 * index + 4))
                group["sweep_fixed_angle"], group["sweep_mode"] = angle, "azimuth_surveillance"
        else:
            fill_group(file, slice(8))
            file["sweep_start_ray_index"], file["sweep_end_ray_index"] = [0, 4], [3, 7]
            file["fixed_angle"] = [-0.2, 1.5]
        if layout == "ragged":
            file["ray_n_gates"], file["ray_start_index"] = [3] * 8, np.arange(0, 24, 3)
    return path


@pytest.mark.parametrize("layout", ["plain", "ragged", "groups"])
def test_cfradial_is_read_and_cleaned_in_each_layout(tmp_path, layout):
    path = write_cfradial(tmp_path / "volume.nc", layout)
    low, high = read_sweeps(path)
    assert (low.elevation_deg, high.time_s, high.start_m, high.gate_m) == (-0.2, 1e9 + 4, 100, 100)
    expected = np.where(RAMP == 23, np.nan, RAMP)[[6, 7, 4, 5]]
    np.testing.assert_allclose(high.dbz, expected, atol=1e-4)

    mask = np.eye(4, 3, dtype=bool)
    path.write_bytes(create_cleaned_copy(path, {2: mask}, "a test"))
    np.testing.assert_array_equal(read_sweeps(path)[0].dbz, low.dbz)
    np.testing.assert_array_equal(read_sweeps(path)[1].dbz, np.where(mask, np.nan, high.dbz))


@pytest.mark.parametrize("pattern", ["cawww/*", "chlem/*", "debox/*08-10*"])
def test_cleaned_copy_differs_only_under_mask(tmp_path, pattern):
    path, copy = get_real_file(pattern), tmp_path / "copy"
    before = list(read_sweep_pairs(path))
    mask = np.random.default_rng(0).random(before[0][1].shape) < 0.2
    copy.write_bytes(create_cleaned_copy(path, {1: mask}, "a test"))
    assert create_cleaned_copy(copy, {1: mask}, "a test") is None
    assert not list(read_sweep_pairs(copy))  # a cleaned copy is not trained on
    with h5py.File(copy, "r+") as file:
        del file.attrs["clutter_removed_by"]
    for (old, old_filtered), (new, new_filtered) in zip(
        before, read_sweep_pairs(copy), strict=True
    ):
        blanked = mask if old.number == 1 else False
        np.testing.assert_array_equal(new.dbz, np.where(blanked, np.nan, old.dbz))
        np.testing.assert_array_equal(new_filtered, np.where(blanked, np.nan, old_filtered))


def test_odim_clutter_becomes_nodata(tmp_path):
    content = create_cleaned_copy(write_odim(tmp_path), {1: RAMP == 4}, "a test")
    with h5py.File(io.BytesIO(content)) as file:
        assert file["dataset1/data1/data"][1].tolist() == [70, 255, 74]


def test_reader_import_does_not_load_h5py():
    code = "import sys, vedette_hw.radar.hdf5.reader; assert 'h5py' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("pattern", ["depro/*", "chlem/*", "debox/*08-10*", "quirks/*ppi.nc"])
def test_written_volume_reads_back_unchanged(tmp_path, pattern):
    sweep = read_sweeps(get_real_file(pattern))[0]
    filtered = np.where(sweep.dbz < 20, sweep.dbz, np.float32(np.nan))
    (path := tmp_path / "copy.h5").write_bytes(encode_volume([(sweep, filtered)], "Prötzel"))
    ((copy, copy_filtered),) = read_sweep_pairs(path)
    np.testing.assert_array_equal(copy.dbz, sweep.dbz)
    np.testing.assert_array_equal(copy_filtered, filtered)
    np.testing.assert_allclose(copy.azimuths_deg, sweep.azimuths_deg, atol=1e-3)
    np.testing.assert_allclose(copy.ranges_m, sweep.ranges_m)
    assert (copy.radar, copy.elevation_deg) == ("Prötzel", sweep.elevation_deg)
