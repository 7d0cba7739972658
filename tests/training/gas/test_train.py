"""Gas data sets, training and evaluation."""

import json
import os
from itertools import islice

import numpy as np
import pytest

from support import parse_events, run_cli
from vedette_converters.adopter import UserModelSpec
from vedette_converters.gas.dataset import Task, classify_columns, infer_task
from vedette_converters.gas.importer import ADOPTER
from vedette_converters.gas.split import split_recordings
from vedette_converters.package import write_bundle
from vedette_converters.quantization.tolerance import QuantizationTolerance
from vedette_converters.request import Request
from vedette_edge.apps.gas.recordings import load_recordings
from vedette_edge.bundle import load_bundle
from vedette_edge.pipeline import Pipeline
from vedette_hw.errors import InputError
from vedette_hw.signal import join_chunks
from vedette_hw.sim.gas import SPEC, TARGET, generate_labelled_chunks
from vedette_hw.source import SourceOptions
from vedette_training.gas import TRAINER
from vedette_training.gas.stages import fit_stages
from vedette_training.trainer import Recipe

TASK = Task((TARGET,))


def simulate_columns(seed=0, exposures=60):
    chunk = join_chunks(islice(generate_labelled_chunks(seed), exposures))
    return dict(zip(chunk.spec.channels, chunk.samples.T, strict=True))


def write_csv(path, columns, rate_hz=1):
    times_s = np.arange(len(next(iter(columns.values())))) / rate_hz
    table = np.column_stack([times_s, *columns.values()])
    np.savetxt(path, table, "%.8g", ",", header=",".join(["time_s", *columns]), comments="")
    return path


def read_recordings(*paths):
    return load_recordings(paths, SourceOptions())


def test_training_on_directory_is_reproducible_and_accurate(tmp_path):

    (tmp_path / "runs").mkdir()
    write_csv(tmp_path / "runs" / "a.csv", simulate_columns(1, 100))
    backwards = {
        name.upper(): values for name, values in reversed(simulate_columns(2, 100).items())
    }
    write_csv(tmp_path / "runs" / "b.CSV", backwards)
    bundle_paths = [tmp_path / directory / "m.bundle" for directory in ("one", "two")]
    for bundle_path in bundle_paths:
        options = ("--target", TARGET, "--epochs", 4, "--no-refit", "--out", bundle_path)
        assert "by time" in run_cli("edge-train", "gas", tmp_path / "runs", *options).stderr
    assert bundle_paths[0].read_bytes() == bundle_paths[1].read_bytes()
    bundle = load_bundle(bundle_paths[0])
    assert bundle.manifest.input.channels == SPEC.channels
    assert bundle.manifest.targets == {TARGET: "mg/m3"}
    assert [model.list_float_tensors() for model in bundle.create_models().values()] == [[]]

    test_columns = simulate_columns(3)
    later = write_csv(tmp_path / "later.csv", test_columns)
    scores = json.loads(run_cli("edge-train", "evaluate", bundle_paths[0], later).stdout)
    target_scores = scores["targets"][TARGET]
    assert scores["answered_percent"] > 99
    assert target_scores["mean_absolute_error"] < target_scores["error_of_predicting_the_mean"] / 4
    events = parse_events(
        run_cli("edge-run", "--input", later, "--model", bundle_paths[0]).stdout, "reading"
    )
    errors = [
        abs(event["values"][TARGET] - test_columns[TARGET][round(event["offset_s"])])
        for event in events
        if event["label"] != "unknown"
    ]
    assert np.mean(errors) == pytest.approx(target_scores["mean_absolute_error"])


def test_exposures_that_resemble_warm_up_are_classified(tmp_path):
    rng = np.random.default_rng(0)
    transient = np.interp(np.arange(120), [0, 10, 120], [0, 1, 0.3])[:, np.newaxis]
    for name, pattern in {"apple": (3, 1, 2, 4), "lemon": (1, 4, 3, 1)}.items():
        for part, count in {"taught": 10, "later": 2}.items():
            (tmp_path / part / name).mkdir(parents=True)
            for number in range(count):
                values = 1 + transient * pattern * rng.normal(1, 0.05, 4)
                values *= rng.normal(1, 0.003, values.shape)
                columns = dict(zip(("s1", "s2", "s3", "s4"), values.T, strict=True))
                columns["label"] = np.ones(120)  # written by the logger, and not the class
                write_csv(tmp_path / part / name / f"{number}.csv", columns)
    bundle_path = tmp_path / "m.bundle"
    flags = ("--target", "folder", "--arch", "pca-lda", "--no-refit", "--out", bundle_path)
    run_cli("edge-train", "gas", tmp_path / "taught", *flags)
    scores = json.loads(run_cli("edge-train", "evaluate", bundle_path, tmp_path / "later").stdout)
    assert scores["classes"]["accuracy_percent"] > 95
    assert scores["classes"]["recall_percent"].keys() == {"apple", "lemon"}


def test_continuous_recording_enables_warm_up_detection(tmp_path):
    split = split_recordings(
        read_recordings(write_csv(tmp_path / "a.csv", simulate_columns())), SPEC.channels, TASK
    )
    assert fit_stages(split)[0].response_range.detects_warm_up


def test_non_sensor_and_failed_columns_are_excluded(tmp_path):
    columns, other = simulate_columns(), simulate_columns(9, 90)
    row_count = len(columns[TARGET])
    rng = np.random.default_rng(0)
    late = np.arange(row_count) > 0.85 * row_count
    extra = {
        "Ethylene (ppm)": rng.random(row_count),
        "ethanol": other[TARGET][:row_count],
        "n": np.arange(row_count),
        "heater": np.full(row_count, 5.0),
        "dying": np.where(
            np.arange(row_count) < row_count / 3, columns["W5S"], rng.normal(0, 0.01, row_count)
        ),
        "late": np.where(late, rng.normal(0.1, 0.01, row_count), columns["W5S"]),
        "stuck": np.where(late, 1.7, columns["W5S"]),
        "rail": np.where(late, 1023, columns["W5S"]),
        "Pressure": rng.normal(1000, 1, row_count),
    }
    working = {
        "coarse": np.rint(10 * other["W3S"][:row_count]),
        "signed": columns["W5S"] - 2,
        "zero_in_clean_air": np.maximum(columns["W5S"] - 2, 0),
    }
    recordings = read_recordings(write_csv(tmp_path / "a.csv", {**extra, **columns, **working}))
    assert (roles := classify_columns(recordings, TASK)).sensors == [*SPEC.channels, *working]
    assert classify_columns(recordings, TASK, ["w1c"]).sensors == roles.sensors[1:]
    assert roles.failed == {"dying": "dead", "late": "dead", "stuck": "stuck", "rail": "saturated"}


def test_split_is_by_recording_if_there_are_enough(tmp_path):
    parts = [simulate_columns(seed, 5) for seed in range(6)]
    paths = [write_csv(tmp_path / f"{index}.csv", part) for index, part in enumerate(parts)]
    split = split_recordings(read_recordings(*paths), SPEC.channels, TASK)
    assert len(split.training) == 5
    assert [run.labels[:, 0].tolist() for run in split.validation] == [parts[3][TARGET].tolist()]


@pytest.mark.parametrize("rate_hz", [0.1, 0.6, 1.4, 2, 100])
def test_hop_is_at_most_two_seconds_or_one_sample(tmp_path, rate_hz):
    columns = {
        name: simulate_columns(0, 5)[name].repeat(max(1, int(rate_hz))) for name in ("W5S", TARGET)
    }
    split = split_recordings(
        read_recordings(write_csv(tmp_path / "a.csv", columns, rate_hz)), ["W5S"], TASK
    )
    hop_rows = fit_stages(split)[0].windowing.hop_rows
    assert hop_rows == 1 or hop_rows / rate_hz <= 2


def test_sparse_reference_labels_only_its_valid_rows(tmp_path):
    columns = {name: values.repeat(2) for name, values in simulate_columns().items()}
    y_true = columns[TARGET].copy()
    columns[TARGET][np.arange(len(y_true)) % 10 != 0] = np.nan
    columns[TARGET][::100] = -200
    split = split_recordings(
        read_recordings(write_csv(tmp_path / "a.csv", columns, 2)), SPEC.channels, TASK
    )
    labels = fit_stages(split)[1].labels
    assert len(labels) == pytest.approx(0.85 * 0.09 * len(y_true), rel=0.05)
    assert np.isin(labels, y_true).all()


@pytest.mark.parametrize(
    ("targets", "row_count", "message"),
    [
        (("co_ppm",), 999, "no column co_ppm.*W1C"),
        ((TARGET,), 90, "too little data"),
        (("flat",), 999, "flat is 0 throughout"),
    ],
)
def test_unusable_request_error_names_cause(tmp_path, targets, row_count, message):
    columns = {name: values[:row_count] for name, values in simulate_columns().items()}
    path = write_csv(tmp_path / "a.csv", {**columns, "flat": np.zeros(row_count)})
    with pytest.raises(InputError, match=message):
        TRAINER.train(Request((path,), targets), Recipe("drsn"))


def test_recordings_of_two_rates_are_refused(tmp_path):
    paths = tuple(write_csv(tmp_path / f"{rate}.csv", simulate_columns(), rate) for rate in (1, 2))
    with pytest.raises(InputError, match="one rate"):
        TRAINER.train(Request(paths, (TARGET,)), Recipe("drsn"))


def test_imported_model_gets_raw_windows(tmp_path):
    columns = simulate_columns()
    request = Request((write_csv(tmp_path / "a.csv", columns),), (TARGET,))
    dataset = ADOPTER(UserModelSpec((20, 10), (1,), ()), request).dataset
    samples = np.column_stack([columns[name] for name in SPEC.channels])
    np.testing.assert_allclose(dataset.calibration_inputs[0], samples[:20])
    np.testing.assert_allclose(dataset.validation_inputs[-1], samples[-20:])
    assert dataset.compute_metrics(
        columns[TARGET][-len(dataset.validation_inputs) :, None]
    ).error == {TARGET: 0}
    for shapes, message in [(((20, 9), (1,)), "9 channels"), (((20, 10), (2,)), "2 outputs")]:
        with pytest.raises(InputError, match=message):
            ADOPTER(UserModelSpec(*shapes, ()), request)


def test_task_is_inferred_without_target_flag(tmp_path):
    columns = simulate_columns(0, 5)
    sensors = {name: columns[name] for name in SPEC.channels}
    assert infer_task(read_recordings(write_csv(tmp_path / "a.csv", columns)), ())[0] == TASK
    marked = write_csv(tmp_path / "b.csv", {**columns, "class": columns[TARGET] > 0.1})
    assert infer_task(read_recordings(marked), ())[0] == Task((TARGET,), ("0", "1"), "class")
    with pytest.raises(InputError, match=r"with --target.*W1C"):
        infer_task(read_recordings(write_csv(tmp_path / "c.csv", sensors)), ())

    for name in ("tea", "coffee", "unlabelled"):
        (tmp_path / "set" / name).mkdir(parents=True)
        for number in range(3):
            write_csv(tmp_path / "set" / name / f"{number}.csv", sensors)
    (tmp_path / "set" / "tea" / "cut off.csv").touch()
    task, recordings = infer_task(read_recordings(tmp_path / "set"), ())
    assert task == Task((), ("coffee", "tea"), "folder")
    split = split_recordings(recordings, SPEC.channels, task)
    assert [run.labels[0].tolist() for run in split.validation] == [[1, 0], [0, 1]]
    assert len(split.training) == 4


def train_bundle(tmp_path, columns, architecture, repeats=0, **options):
    request = Request((write_csv(tmp_path / "a.csv", columns),))
    draft = TRAINER.train(
        request,
        Recipe(architecture, epochs=4, repeats=repeats, options={**options, "no_refit": True}),
    )
    return write_bundle(draft, tmp_path / "m.bundle", "m", None), draft


def test_feature_table_accuracy_survives_quantization(tmp_path):
    rng = np.random.default_rng(0)
    classes = rng.integers(6, size=1200)
    values = 10 + rng.normal(size=(6, 5))[classes] + rng.normal(0, 0.5, (1200, 5))
    columns = {**{f"s{n}": column for n, column in enumerate(values.T)}, "class": classes}
    bundle, _ = train_bundle(tmp_path, columns, "drsn", independent_rows=True)
    scores = bundle.manifest.scores
    assert scores["int8"]["accuracy_percent"] == pytest.approx(
        scores["float"]["accuracy_percent"], abs=1
    )


def test_short_clips_error_suggests_independent_rows(tmp_path):
    columns = simulate_columns(0, 5)
    clips = [
        {name: values[start::40][:5] for name, values in columns.items()} for start in range(8)
    ]
    recordings = read_recordings(
        *(write_csv(tmp_path / f"{n}.csv", clip) for n, clip in enumerate(clips))
    )
    with pytest.raises(InputError, match=r"5 rows, and a reading needs 7.*--independent-rows"):
        fit_stages(split_recordings(recordings, SPEC.channels, TASK))


def test_all_architectures_predict_concentrations_and_classes_in_int8(tmp_path):
    columns = simulate_columns(1, 150)
    columns["class"] = columns[TARGET] > 0.15
    bundle, draft = train_bundle(tmp_path, columns, "svm", compare=True)
    assert [model.list_float_tensors() for model in bundle.create_models().values()] == [[]]
    last = Pipeline.open(tmp_path / "m.bundle", 1).push(np.ones((9, 10)) + np.eye(9, 10) / 99)[-1]
    assert (last["label"], list(last["values"])) == ("0", [TARGET])

    table = next(section for section in draft.sections if section.title == "Interference").parts[-1]
    assert set(table.header[1:]) == set(TRAINER.architectures)
    row_count = {name: np.array(cells) for name, *cells in table.rows}
    assert row_count["Accuracy of label, %, none"].min() > 85
    assert row_count[f"Error of {TARGET}, none"].max() < columns[TARGET].std() / 3
    assert (row_count[f"Error of {TARGET}, severe"] > row_count[f"Error of {TARGET}, none"]).all()


def test_circuit_and_climate_are_compensated_on_another_board(tmp_path):
    def simulate_board(seed, load_ohms, amplitude):
        columns = simulate_columns(seed, 150)
        hours = np.arange(len(columns[TARGET])) / 3600
        celsius, percent = (
            22 + amplitude * np.sin(9 * hours),
            50 + 2 * amplitude * np.cos(14 * hours),
        )
        for name in SPEC.channels:
            ohms = 30_000 / columns[name] * np.exp(-0.03 * (celsius - 22))
            columns[name] = np.rint(4095 * load_ohms / (ohms + load_ohms))
        return {**columns, "temperature": celsius, "humidity": percent}

    circuit = {"adc_bits": 12, "vref_v": 5, "supply_v": 5, "divider": 1, "load_ohms": 10_000}
    config = tmp_path / "box.toml"
    config.write_text("[gas.circuit]\n" + "".join(f"{k} = {v}\n" for k, v in circuit.items()))
    bundle, draft = train_bundle(
        tmp_path, simulate_board(1, 10_000, 6), "pca-lda", repeats=1, circuit=config
    )
    name, splits, _, deviation, *_ = draft.sections[-1].parts[-1].rows[0]
    assert (name, splits, deviation > 0) == (f"Error of {TARGET}", 2, True)
    other, options = simulate_board(2, 4700, 9), {"circuit": {**circuit, "load_ohms": 4700}}
    samples = np.column_stack([other[name] for name in bundle.manifest.input.channels])
    samples[-20:, -1] = np.nan
    events = Pipeline.open(tmp_path / "m.bundle", 1, options=options).push(samples)
    readings = [event for event in events if event["kind"] == "reading"]
    errors = [
        event["values"][TARGET] - other[TARGET][round(event["offset_s"])] for event in readings
    ]
    assert np.abs(errors).mean() < other[TARGET].std() / 5
    assert [(event["what"], event["channel"]) for event in events if "what" in event] == [
        ("silent", "humidity")
    ]


def test_names_that_are_not_utf8_are_escaped_in_bundle(tmp_path):
    for seed, name in enumerate((b"caf\xe9", b"air")):
        (directory := tmp_path / os.fsdecode(name)).mkdir()
        columns = simulate_columns(seed, 20)
        del columns[TARGET]
        write_csv(directory / os.fsdecode(name + b".csv"), columns)
    request = Request((tmp_path,), tolerance=QuantizationTolerance(accuracy_points=100))
    draft = TRAINER.train(request, Recipe("pca-lda", options={"no_refit": True}))
    manifest = write_bundle(draft, tmp_path / "m.bundle", "m", None).manifest
    assert manifest.labels == ("air", r"caf\xe9")
    assert manifest.trained_on == ("air.csv", r"caf\xe9.csv")
