import gzip
import os

import h5py
import numpy as np
import pytest

from support import get_shared_path
from vedette_hw.errors import InputError
from vedette_hw.files import read_recording
from vedette_hw.sim import thz as simulated
from vedette_hw.source import SourceOptions
from vedette_hw.thz.shot import Curve, Shot
from vedette_hw.thz.text.parser import parse_text_shots
from vedette_hw.thz.writer import encode_shot

TRACE = simulated.simulate_trace(np.random.default_rng(0))
FOR_THZ = SourceOptions(application="thz")


def read_shots(path, options=SourceOptions()):  # noqa: B008
    return [
        Shot.from_record(record)
        for chunk in read_recording(path, options)
        for record in chunk.records
    ]


def with_reference(reference):
    return SourceOptions(tables={"thz": {"reference_file": str(reference)}})


def format_table(x, y, separator="\t", header=""):
    return header + "".join(f"{a:.9g}{separator}{b:.9g}\n" for a, b in zip(x, y, strict=True))


@pytest.mark.parametrize(
    "text",
    [
        format_table(*TRACE),
        format_table(*TRACE, "  "),
        format_table(*TRACE, ", ", "Time_abs/ps, Signal/nA\n").replace("\n", "\r\r\n"),
        format_table(*TRACE, ";", "My pellet\n\nTIME (PS);Field\n").replace(".", ",") + ";\n",
        format_table(*TRACE, " ").replace(".", ","),
        format_table(TRACE.x[::-1], TRACE.y[::-1], ","),
        format_table(TRACE.x * 1000, TRACE.y, " ", "# Delay [fs] Field [V]\n"),
        format_table(TRACE.x * 1e-12, TRACE.y),
        format_table(TRACE.y, TRACE.x, ",", "signal,time_ps\n") + "Total,5\n",
    ],
    ids=range(9),
)
def test_trace_is_independent_of_text_format(text):
    np.testing.assert_allclose(parse_text_shots(text, "it")[0].sample, TRACE, rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize(
    ("header", "per_thz"),
    [("", 1), ("Frequency/GHz,Absorbance\n", 1000), ("Wavenumber (cm-1),alpha\n", 33.35641)],
)
def test_spectrum_axis_is_converted_to_thz(header, per_thz):
    f = np.linspace(0.2, 3, 200)
    (shot,) = parse_text_shots(format_table(f * per_thz, f**2, ",", header), "it")
    np.testing.assert_allclose(shot.absorption, (f, f**2), rtol=1e-6)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("words\nonly\n", "no two columns"),
        (format_table(*TRACE) + "71\t1.2.x\n", "Line 1401"),
        (format_table(*TRACE, ",", "Position (mm),Field\n"), "stage positions"),
        (format_table(*TRACE, ",", "Frequency/GHz,Amplitude\n"), "not of absorption"),
        (format_table(*TRACE) * 2 + "0\t1\n", "one scan"),
        (format_table(*TRACE, ", ") + "71, 1 2\n", "Line 1401"),
        (format_table(np.arange(100, 3000, 10), np.arange(290)), "no stated unit"),
    ],
    ids=range(7),
)
def test_invalid_table_is_rejected_with_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_text_shots(text, "it")


def simulate_scans(*materials):
    rng = np.random.default_rng(0)
    return [
        simulated.simulate_trace(rng, simulated.MATERIALS[name], noise=1e-3).y for name in materials
    ]


def format_wide_table(header, fields):
    rows = np.column_stack([TRACE.x, *fields])
    return header + "".join(",".join(map(str, row)) + "\n" for row in rows.tolist())


def test_repeated_scans_are_averaged_without_outlier():
    fields = simulate_scans(*["lactose"] * 5)
    fields[0][700] += 40
    stacked = "".join(format_table(TRACE.x, field) for field in fields)
    for text in (
        stacked,
        format_wide_table("", fields),
        format_wide_table("ps,Scan 1,Scan 2,Scan 3,Scan 4,Scan 5\n", fields),
    ):
        (shot,) = parse_text_shots(text, "it")
        assert (shot.facts["shots_averaged"], shot.facts["shots_dropped"]) == (4, 1)
        np.testing.assert_allclose(shot.sample.y, np.mean(fields[1:], axis=0), atol=1e-6)


def test_different_samples_are_separate_shots():
    fields = simulate_scans("lactose", "lactose", "lactose", "empty")
    shots = parse_text_shots(format_wide_table("Time (ps),A,B,C,Reference\n", fields), "it")
    assert [item.facts["name"] for item in shots] == ["A", "B", "C"]
    np.testing.assert_array_equal(shots[2].sample.y, fields[2])
    np.testing.assert_array_equal(shots[2].reference.y, fields[3])
    assert (
        len(
            parse_text_shots(
                format_wide_table("", simulate_scans("lactose", "empty", "fructose")), "it"
            )
        )
        == 3
    )
    (shot,) = parse_text_shots(
        format_wide_table("", [fields[0], TRACE.x * 0.15, TRACE.x + 20]), "it"
    )
    np.testing.assert_array_equal(shot.sample.y, fields[0])


def parse_columns(header, *values):
    rows = np.column_stack(values).tolist()
    return parse_text_shots("\n".join([header, *(",".join(map(str, row)) for row in rows)]), "it")


@pytest.mark.parametrize(
    "header",
    ["ps,Reference,Lactose", "ps,Air,Lactose", "ps,Ref,Air", "ps,Background,Reflected signal"],
)
def test_reference_column_is_found_by_name(header):
    air, pellet = simulate_scans("empty", "lactose")
    (shot,) = parse_columns(header, TRACE.x, air, pellet)
    np.testing.assert_array_equal([shot.reference.y, shot.sample.y], [air, pellet])


def test_sample_columns_are_shots_and_lock_in_outputs_are_ignored():
    air, one, other = simulate_scans("empty", "lactose", "fructose")
    shots = parse_columns("ps,Reference,A,B", TRACE.x, air, one, other)
    np.testing.assert_array_equal([item.sample.y for item in shots], [one, other])
    np.testing.assert_array_equal([item.reference.y for item in shots], [air, air])
    shots = parse_columns(
        "ps,Signal 1,Reference 1,Signal 2,Reference 2", TRACE.x, one, air, other, -air
    )
    np.testing.assert_array_equal([item.reference.y for item in shots], [air, -air])
    (shot,) = parse_columns(
        "ps,Position,X (V),Y (V),Std", TRACE.x, TRACE.x * 0.15, one, one / 9, other
    )
    np.testing.assert_array_equal(shot.sample.y, one)


def test_each_trace_uses_its_time_column():
    air, pellet = simulate_scans("empty", "lactose")
    header = "Time ref (ps),Reference,Time sample (fs),Sample"
    (shot,) = parse_columns(header, TRACE.x, air, 1000 * (TRACE.x + 5), pellet)
    np.testing.assert_allclose(shot.reference, [TRACE.x, air])
    np.testing.assert_allclose(shot.sample, [TRACE.x + 5, pellet])


def test_each_absorption_column_is_a_shot():
    f = np.linspace(0.2, 3, 200)
    shots = parse_columns("THz,glucose,glucose error,lactose", f, f**2, f / 9, f**3)
    assert [item.facts["name"] for item in shots] == ["glucose", "lactose"]
    np.testing.assert_allclose([item.absorption.y for item in shots], [f**2, f**3])


@pytest.mark.parametrize(
    ("names", "to_saved_form"),
    [
        ("n,alpha (cm-1)", lambda _, loss: loss),
        ("n,k", lambda f, loss: loss / f),
        ("Refractive index,Extinction coefficient", lambda f, loss: loss / f),
        ("Phase,T (%)", lambda _, loss: np.exp(-loss)),
        ("Phase,Transmission (dB)", lambda _, loss: -loss),
    ],
)
def test_transmission_and_extinction_become_absorption(names, to_saved_form):
    f = np.linspace(0.2, 3, 200)
    (shot,) = parse_columns(f"THz,{names}", f, 1.5 + f / 99, to_saved_form(f, f**2))
    np.testing.assert_allclose(shot.absorption.y, f**2)


def test_utf16_text_is_detected_and_read(tmp_path):
    (path := tmp_path / "shot.txt").write_text(
        format_wide_table("Time (ps),A,Ref\n", [TRACE.y] * 2), "utf-16"
    )
    np.testing.assert_array_equal(read_shots(path)[0].sample, TRACE)


def test_compressed_dotthz_yields_each_sample(tmp_path):
    with h5py.File(path := tmp_path / "pellet.thz", "w") as file:
        group = file.create_group("a")
        for number in range(1, 5):
            group[f"ds{number}"] = np.column_stack([TRACE.x, number * TRACE.y])
        group.attrs["dsDescription"] = "Sample (reflection),Reference,Sample 2,Sample spectrum"
    (packed := tmp_path / "pellet.thz.gz").write_bytes(gzip.compress(path.read_bytes()))
    shots = read_shots(packed)
    assert [item.facts["name"] for item in shots] == ["a, Sample (reflection)", "a, Sample 2"]
    np.testing.assert_array_equal([item.sample.y for item in shots], [TRACE.y, 3 * TRACE.y])
    np.testing.assert_array_equal(shots[1].reference.y, 2 * TRACE.y)
    np.testing.assert_array_equal(
        read_shots(path, with_reference(packed))[0].reference.y, 2 * TRACE.y
    )


def test_bare_columns_require_reference_or_thz_model(tmp_path):
    (path := tmp_path / "shot.txt").write_text(format_table(*TRACE))
    assert not read_shots(path, SourceOptions(rate_hz=20))
    assert len(read_shots(path, with_reference(path))[0].reference.y) == 1400
    with pytest.raises(InputError, match="--reference"):
        read_shots(path, FOR_THZ)


def test_reference_is_reloaded_after_change(tmp_path):
    (path := tmp_path / "shot.txt").write_text(format_table(*TRACE))
    first = read_shots(path, with_reference(path))[0].reference
    assert read_shots(path, with_reference(path))[0].reference.y is first.y
    path.write_text(format_table(TRACE.x[:900], TRACE.y[:900]))
    assert len(read_shots(path, with_reference(path))[0].reference.y) == 900


def test_dotthz_roles_follow_description(tmp_path):
    with h5py.File(path := tmp_path / "pellet.thz", "w") as file:
        group = file.create_group("a:b")
        group["ds1"], group["ds2"] = np.column_stack(TRACE), np.array([TRACE.x, TRACE.y / 2])
        group.attrs.update(
            dsDescription="ds1:Ref, ds2:Sample", mdDescription="Thickness (um)", md1=520
        )
    (shot,) = read_shots(path)
    np.testing.assert_allclose(shot.sample.y * 2, shot.reference.y)
    assert shot.facts["thickness_mm"] == pytest.approx(0.52)
    path.write_bytes(path.read_bytes()[:3000])
    with pytest.raises(InputError, match="damaged or cut-off"):
        read_shots(path)


def test_real_vendor_files_are_read():
    plates = read_shots(get_shared_path("thz/cambridge_thzpy/PLA_DR.thz"))
    assert [item.facts["thickness_mm"] for item in plates] == [0.91, 1.64, 2.34]
    directory = get_shared_path("thz/catx_vendor_formats")
    project, converted = (
        {
            item.facts["name"][-3:]: item
            for item in read_shots(directory / f"TeraView/PVDF/PVDF_520um.{end}")
        }
        for end in ("tprj", "thz")
    )
    for name in ("T01", "T02"):
        actual, expected = project[name], converted[name]  # the converter moved the time origin
        np.testing.assert_allclose(actual.sample.y, expected.sample.y)
        np.testing.assert_allclose(actual.reference.y, expected.reference.y)
        shifts = actual.sample.x - expected.sample.x, actual.reference.x - expected.reference.x
        np.testing.assert_allclose(*shifts, atol=1e-4)
    assert read_shots(directory / "Toptica/Gua_5percent_105K.csv")[0].reference.y[0] == -0.007406
    menlo = next(directory.glob("MenloSystems/*Air*"))
    assert read_shots(menlo, with_reference(menlo))[0].sample.x[0] == -374.98665744


def test_teraview_project_with_only_a_view_is_read(tmp_path):
    with h5py.File(path := tmp_path / "pellet.tprj", "w") as file:
        sample = file.create_group("TerapulseDocument/DataViews/a/PC_1/a/raw data/sample")
        sample["xdata"], sample["ydata"] = np.float32(TRACE)[..., np.newaxis]
    with pytest.raises(InputError, match="no reference"):
        read_shots(path)
    np.testing.assert_allclose(read_shots(path, with_reference(path))[0].sample, TRACE, rtol=1e-6)


@pytest.mark.parametrize(
    "shot",
    [
        Shot(absorption=Curve(np.linspace(0.2, 3, 200), np.geomspace(1e-3, 7, 200))),
        Shot(TRACE, Curve(TRACE.x[:900] + 1, -TRACE.y[:900]), facts={"may_run_backwards": 1}),
        Shot(
            TRACE,
            Curve(TRACE.x, TRACE.y / 2),
            Curve(TRACE.x, TRACE.y / 3),
            facts={"thickness_mm": 0.91, "reference_thickness_mm": 0.5},
        ),
    ],
    ids=["spectrum", "trace", "pellet"],
)
def test_written_shot_reads_back_unchanged_under_non_utf8_name(tmp_path, shot):
    suffix, content = encode_shot(shot)
    (path := tmp_path / (os.fsdecode(b"\xe9chantillon") + suffix)).write_bytes(content)
    (copy,) = read_shots(path)
    np.testing.assert_equal(copy.to_chunk().records[0].arrays, shot.to_chunk().records[0].arrays)
    assert {key: value for key, value in copy.facts.items() if key != "name"} == shot.facts


def test_dotthz_tolerates_empty_members_and_non_utf8_text(tmp_path):
    with h5py.File(path := tmp_path / "pellet.thz", "w") as file:
        file["notes"] = [1]
        group = file.create_group(b"\xe9")
        group["ds1"] = group["ds2"] = np.column_stack(TRACE)
        group["ds3"], group.attrs["mdDescription"] = h5py.Empty("f8"), h5py.Empty("f8")
        group.attrs.create("date", b"f\xe9v", dtype=h5py.string_dtype("ascii"))
    (shot,) = read_shots(path)
    assert shot.baseline is None
    assert shot.facts == {"name": "\ufffd", "measured": "f\ufffdv"}
