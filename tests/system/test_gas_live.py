"""Train on real MOS arrays, then score later data from files and over a pseudo-terminal."""

import runpy
from types import SimpleNamespace

import numpy as np

from support import ROOT, BackgroundCommand, get_shared_path, parse_events, run_cli
from vedette_edge.pipeline import Pipeline

TARGETS = ("co_ppm", "ethylene_ppm")
RATE_HZ = 2
SCORE = SimpleNamespace(**runpy.run_path(str(ROOT / "benchmarks" / "score_gas.py")))


def test_real_array_model_meets_error_bounds_on_later_data(tmp_path):
    """A single test, so that the model is trained once however tests are distributed."""
    train, test = (get_shared_path(f"gas/uci_dynamic/{part}.csv.xz") for part in ("train", "test"))
    model = tmp_path / "m.bundle"
    log = run_cli("edge-train", "gas", train, "--out", model, timeout_s=850).stderr
    assert "s02: the sensor is dead" in log
    assert "by time" in log
    check_scores(SCORE.score_dynamic(model, SCORE.read_table(test), tmp_path))
    check_live(model, test, tmp_path / "port")
    check_cold_start(model, train)
    check_desensitization(model, SCORE.read_table(test))


def test_ten_labelled_samples_compensate_months_of_drift(tmp_path):
    batches = [get_shared_path(f"gas/uci_drift/batch{number}.dat.xz") for number in range(1, 7)]
    model = SCORE.train(tmp_path / "m.bundle", batches[0], "--epochs", 4, "--no-refit")
    scores = [SCORE.score_batch(model, batch, tmp_path)["accuracy %"] for batch in batches[1:]]
    assert np.mean(scores) >= 94
    unadapted = parse_events(
        run_cli("edge-run", "--input", batches[4], "--model", model).stdout, "fault"
    )
    assert {fault["what"] for fault in unadapted} - {"not_monitoring"} == {"drift"}
    assert SCORE.score_uncalibrated(model, batches[0])["uncalibrated right %"] >= 90
    for batch in batches[1:]:
        assert SCORE.score_uncalibrated(model, batch)["uncalibrated wrong %"] <= 15, batch.name


def check_scores(scores):
    baseline = scores["as recorded"]
    assert baseline["answered %"] >= 95
    assert baseline["co_ppm all"] < 31.5
    assert baseline["co_ppm settled"] <= 18.4 / 2
    assert baseline["ethylene_ppm all"] < 1.54
    assert baseline["ethylene_ppm settled"] <= 0.59 / 2
    for case, case_scores in scores.items():
        assert case_scores["answered %"] >= 95, case
        if "drift" in case:
            assert case_scores["co_ppm settled"] < 18.4, case
            assert case_scores["ethylene_ppm settled"] < 0.59, case
        for name in baseline.keys() - {"answered %"} if "dead" in case else ():
            assert case_scores[name] <= 1.5 * baseline[name], (case, name)


def check_cold_start(model, recording):
    """The recording starts in clean air, with sensors that rise from far below and overshoot."""
    table = np.genfromtxt(recording, delimiter=",", names=True, max_rows=90 * RATE_HZ)
    pipeline = Pipeline.open(model, RATE_HZ)
    events = pipeline.push(np.column_stack([table[name] for name in pipeline.spec.channels]))
    values = [event["values"]["co_ppm"] for event in events if event["kind"] == "reading"]
    assert values[:15] == [None] * 15
    assert values[-1] < 5


def check_desensitization(model, table):
    """Only the sensors whose response is halved get a fault."""
    for weak_sensors in ((), ("s05", "s06", "s13")):
        halved = {name: (table[name] + np.quantile(table[name], 0.03)) / 2 for name in weak_sensors}
        columns, pipeline = table | halved, Pipeline.open(model, RATE_HZ)
        events = pipeline.push(np.column_stack([columns[name] for name in pipeline.spec.channels]))
        faults = {(event["what"], event["channel"]) for event in events if event["kind"] == "fault"}
        expected = {("dead", "s02"), *(("desensitized", name) for name in weak_sensors)}
        assert faults - ({("not_monitoring", None)} if weak_sensors else set()) == expected


def check_live(model, test, link):
    table = np.genfromtxt(test, delimiter=",", names=True)
    last_s = (len(table) - 1) / RATE_HZ

    with BackgroundCommand(
        "edge-sim", test, "--protocol", "lines", "--speed", 500, "--link", link
    ) as sim:
        sim.wait_until(link.exists)
        with BackgroundCommand(
            "edge-run", "--device", link, "--model", model, "--rate", RATE_HZ
        ) as box:
            box.wait_until(lambda: len(box.lines) > last_s - 15)
            box.stop()
    live = box.get_events("reading")
    assert ("dead", "s02") in [
        (event["what"], event["channel"]) for event in box.get_events("fault")
    ]
    stored = parse_events(run_cli("edge-run", "--input", test, "--model", model).stdout, "reading")
    assert [event["values"] for event in live] == [event["values"] for event in stored[: len(live)]]

    times = np.array([event["time"].rstrip("Z") for event in live], "datetime64[ms]")
    assert np.diff(times).max() <= np.timedelta64(2, "s")
    assert stored[0]["offset_s"] < 10
    rows = [round(event["offset_s"] * RATE_HZ) for event in stored[: len(live)]]
    for name in TARGETS:
        values = np.array([event["values"][name] for event in live], float)
        assert np.isnan(values).mean() < 0.01
        error = np.nanmean(np.abs(values - table[name][rows]))
        assert error < np.abs(table[name] - table[name].mean()).mean() / 2
