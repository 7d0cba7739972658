"""Alarm rules, through the analyser with the built-in bundle."""

from itertools import groupby, pairwise

import numpy as np
import pytest

from analyser_support import start_analyser
from support import get_shared_path, parse_events, run_cli
from vedette_edge.bundle import load_bundle
from vedette_edge.events import Finding, parse_iso_time
from vedette_edge.manifest import MismatchError
from vedette_edge.rules import SENSOR_RULE, Observation
from vedette_hw.errors import InputError
from vedette_hw.signal import SignalSpec, counted_chunk, make_channel_names

BUNDLE = load_bundle("infrasound")
RATE_HZ = 100
LIMIT = {"name": "limit", "min_peak_pa": 20}
COMPACT_M = ((0, 0), (60, 0), (0, 60), (70, 70))
SEPARATE_M = ((0, 0), (1500, 0), (0, 1500))


def generate_noise(duration_s=40, elements=1, offset=0.0):
    return np.random.default_rng(0).normal(offset, 0.02, (duration_s * RATE_HZ, elements))


def add_blast(samples, onset_s, peak, columns=slice(None)):
    """Add a Friedlander wave with a positive phase of 0.1 s."""
    age = np.arange(RATE_HZ)[:, np.newaxis] / 10
    start = round(onset_s * RATE_HZ)
    rows = samples[start : start + RATE_HZ, columns]
    rows += (peak * (1 - age) * np.exp(-age))[: len(rows)]
    return samples


def generate_tone(hz, amplitude, duration_s=40):
    times_s = np.arange(duration_s * RATE_HZ)[:, np.newaxis] / RATE_HZ
    return generate_noise(duration_s) + amplitude * np.cos(2 * np.pi * hz * times_s)


def create_spec(elements=1, positions_m=None, names=None, unit="Pa"):
    return SignalSpec(names or make_channel_names(elements), RATE_HZ, unit, positions_m=positions_m)


def run_analyser(samples, rules=(LIMIT,), gaps_s=(), chunk_rows=10**6, **spec_fields):
    """Return the findings and observations. 0.1 s of signal is lost at each of `gaps_s`."""
    spec = create_spec(samples.shape[1], **spec_fields)
    analyser = start_analyser(BUNDLE, spec, {"alarms": list(rules)})
    signal, results = counted_chunk(spec, samples), []
    for start, stop in pairwise([0, *(round(s * RATE_HZ) for s in gaps_s), len(samples)]):
        run = signal[start + 10 * bool(start) : stop]
        for row in range(0, len(run), chunk_rows):
            results += analyser.push(run[row : row + chunk_rows])
        results += analyser.finish()
    return results


def list_alarms(results):
    alarms = [item.alarm for item in results if isinstance(item, Observation) and item.alarm]
    return [{**alarm.fields, "time_s": alarm.time_s} for alarm in alarms]


def list_peaks(results):
    return [alarm["peak_pa"] for alarm in list_alarms(results)]


def list_findings(results, kind):
    return [item.fields for item in results if isinstance(item, Finding) and item.kind == kind]


def list_states(results, rule="limit"):
    states = [
        "warm_up" if item.is_warm_up else item.state
        for item in results
        if isinstance(item, Observation) and item.rule == rule
    ]
    return [state for state, _ in groupby(states)]


@pytest.mark.parametrize("offset", [0, 101_325])
@pytest.mark.parametrize("onset_s", [0.05, 0.9, 20.15, 30, 39.95])
def test_blast_alarms_once_at_any_time_after_a_start_or_gap(onset_s, offset):
    results = run_analyser(add_blast(generate_noise(offset=offset), onset_s, 40), gaps_s=[20])
    (alarm,) = list_alarms(results)
    assert alarm["peak_pa"] == pytest.approx(40, rel=0.03)
    assert alarm["peak_db"] == pytest.approx(126, abs=0.3)
    assert onset_s <= alarm["time_s"] <= onset_s + 3
    assert alarm["band_hz"] == [0.1, 50]
    assert "0.1-50 Hz (airblast limits assume 200 Hz or more)" in alarm["reason"]


def test_offsets_weather_and_power_on_zeros_are_no_alarm():
    samples = generate_noise(60, offset=101_325) + np.linspace(0, 100, 6000)[:, np.newaxis]
    samples[:500] = samples[2000:2003] = samples[3000:3500] = 0
    samples[5000:] -= 5000
    results = run_analyser(samples, gaps_s=[50])
    assert list_states(results) == ["warm_up", "ok", "no_data", "ok"]


@pytest.mark.parametrize("hz", [15.3, 3.1])
def test_start_on_a_crest_does_not_double_the_amplitude(hz):
    assert list_states(run_analyser(generate_tone(hz, 15), gaps_s=[7, 20])) == ["ok"]


@pytest.mark.parametrize(
    ("hz", "high_pass_hz", "gain"), [(47.3, 0.1, 1), (1, 0.1, 1), (2, 2, 0.707), (6, 6, 0.707)]
)
def test_band_reaches_from_the_high_pass_to_the_nyquist_frequency(hz, high_pass_hz, gain):
    samples = generate_noise()
    samples[1000:1400] += generate_tone(hz, 40, 4) * np.hanning(400)[:, np.newaxis]
    results = run_analyser(samples, [{"min_peak_db": 120, "high_pass_hz": high_pass_hz}])
    assert list_peaks(results) == [pytest.approx(40 * gain, rel=0.05)]


def test_long_exceedance_alarms_once_across_a_short_gap():
    results = run_analyser(generate_tone(7.3, 30), gaps_s=[20])
    assert (len(list_alarms(results)), list_states(results)) == (1, ["alarm"])


def test_each_exceedance_alarms_and_chunking_changes_nothing():
    samples = add_blast(add_blast(generate_noise(), 10, 30), 25, -50)
    results = run_analyser(samples)
    assert list_peaks(results) == pytest.approx([30, 50], rel=0.02)
    assert list_states(results) == ["ok", "alarm", "ok", "alarm", "ok"]
    assert run_analyser(samples, chunk_rows=7) == results


@pytest.mark.parametrize("positions_m", [COMPACT_M, None])
@pytest.mark.parametrize(
    ("hit_count", "dead_count", "alarm_count"),
    [(1, 0, 0), (2, 0, 0), (3, 0, 1), (2, 1, 1), (2, 2, 1), (1, 2, 0), (1, 3, 1)],
)
def test_most_live_elements_must_agree(positions_m, hit_count, dead_count, alarm_count):
    samples = generate_noise(elements=4)
    for column in range(hit_count):
        add_blast(samples, 20 + 0.1 * column, 40, slice(column, column + 1))
    samples[1990:, 4 - dead_count :] = 0  # too late to be known dead when the blast arrives
    peaks = list_peaks(run_analyser(samples, positions_m=positions_m))
    assert peaks == pytest.approx([40] * alarm_count, rel=0.02)


def test_gusts_further_apart_than_the_travel_time_are_no_alarm():
    samples = generate_noise(elements=4)
    for column in range(4):
        add_blast(samples, 20 + 1.5 * column, 40, slice(column, column + 1))
    assert list_states(run_analyser(samples, positions_m=COMPACT_M)) == ["ok"]


def test_gust_during_a_blast_is_not_its_peak():
    samples = add_blast(add_blast(generate_noise(elements=4), 20, 30), 20, 200, slice(1))
    assert list_peaks(run_analyser(samples, positions_m=COMPACT_M)) == pytest.approx([30], rel=0.02)


@pytest.mark.parametrize("positions_m", [SEPARATE_M, ((0, 0), (900, 0), (12_000, 0))])
def test_separate_monitor_counts_alone_and_a_dead_one_is_no_data(positions_m):
    samples = add_blast(generate_noise(elements=3), 10, 40, slice(1, 2))
    samples[3000:, 2] = np.nan
    results = run_analyser(samples, positions_m=positions_m)
    assert [alarm["elements"] for alarm in list_alarms(results)] == [["ch2"]]
    assert list_states(results) == ["ok", "alarm", "ok", "no_data"]


@pytest.mark.parametrize("onset_s", [20.3, 20.97])
@pytest.mark.parametrize("positions_m", [None, COMPACT_M])
def test_clipping_below_the_limit_is_no_data(onset_s, positions_m):
    samples = generate_noise(elements=4 if positions_m else 1)
    results = run_analyser(add_blast(samples, onset_s, 90).clip(-15, 15), positions_m=positions_m)
    assert list_states(results) == ["ok", "no_data", "ok"]
    assert "clipped" in [fault["what"] for fault in list_findings(results, "fault")]


def test_clipping_above_the_limit_gives_a_lower_bound():
    (alarm,) = list_alarms(run_analyser(add_blast(generate_noise(), 20, 200).clip(-25, 25)))
    assert alarm["clipped"]
    assert "at least" in alarm["reason"]


@pytest.mark.parametrize("value", [0, np.nan])
def test_dead_elements_give_no_data_for_the_rules_that_need_them(value):
    samples = generate_noise(200, elements=4)
    samples[9000:, :2], samples[16_000:] = value, value
    rules = [LIMIT, {"name": "any"}, {"name": "north", "bearing_deg": [340, 20]}]
    results = run_analyser(samples, rules, positions_m=COMPACT_M)
    last = {item.rule: item for item in results if isinstance(item, Observation)}
    assert {(item.state, item.is_warm_up) for item in last.values()} == {("no_data", False)}
    ok_until_s = {}
    for rule in last:
        items = [item for item in results if isinstance(item, Observation) and item.rule == rule]
        ok_until_s[rule] = max(b.time_s for a, b in pairwise(items) if a.state == "ok")
    assert ok_until_s == pytest.approx(
        {"north": 90, "limit": 160, "any": 160, SENSOR_RULE: 160}, abs=6
    )


def test_trigger_warm_up_affects_only_detection_rules():
    results = run_analyser(add_blast(generate_noise(80), 40, 5), [LIMIT, {"name": "any"}])
    assert list_states(results) == ["ok"]
    assert list_states(results, SENSOR_RULE) == ["warm_up", "ok"]
    assert list_states(results, "any") == ["warm_up", "ok", "alarm", "ok"]


@pytest.mark.parametrize(
    ("rule", "unit", "expected"),
    [
        ({"label": "explosoin"}, "Pa", "label that the model lacks"),
        ({"min_peak_pa": 1}, "counts", "needs pascals"),
        ({"min_peak_db": 120}, None, "needs pascals"),
        ({"min_peak_counts": 1}, "Pa", "is in counts"),
        ({"bearing_deg": [0, 90]}, "Pa", "needs a bearing"),
    ],
)
def test_unsatisfiable_rule_has_a_reason_and_no_data(rule, unit, expected):
    (declared,) = start_analyser(BUNDLE, create_spec(unit=unit), {"alarms": [rule]}).get_rules()
    assert expected in declared.unsatisfiable_reason
    results = run_analyser(generate_noise(), [rule], unit=unit)
    assert (list_states(results, "rule 1"), list_findings(results, "fault")) == (["no_data"], [])


def test_rules_have_unique_names_and_state_their_band():
    options = {"alarms": [LIMIT, LIMIT | {"high_pass_hz": 2}, {"name": SENSOR_RULE}]}
    rules = start_analyser(BUNDLE, SignalSpec(("p",), 500, "Pa"), options).get_rules()
    assert [rule.name for rule in rules] == ["limit", "limit (2)", "sensor (3)"]
    assert rules[1].description == "a peak of 20 Pa (120.0 dB) or more in 2-250 Hz"


@pytest.mark.parametrize("rule", [LIMIT | {"high_pass_hz": 3}, {"label": "x", "high_pass_hz": 2}])
def test_invalid_high_pass_is_rejected(rule):
    with pytest.raises(InputError, match="high_pass_hz"):
        start_analyser(BUNDLE, create_spec(), {"alarms": [rule]})


@pytest.mark.parametrize(("name", "scale"), [("p_pa", 1), ("P (hPa)", 0.01), ("p_mPa", 1000)])
def test_header_unit_is_applied_and_housekeeping_is_ignored(name, scale):
    samples = generate_noise(60, elements=3, offset=20)
    add_blast(samples, 40, 35, slice(1, 2))[:, 1] *= scale
    results = run_analyser(samples, names=("temperature_c", name, "battery_v"), unit=None)
    (detection,) = list_findings(results, "detection")
    assert list_peaks(results) == [detection["peak_pa"]] == pytest.approx([35], rel=0.02)


def test_source_without_pressure_is_rejected():
    with pytest.raises(MismatchError, match="None of the channels"):
        start_analyser(BUNDLE, create_spec(names=("temperature", "co2_ppm")), {})


def test_rule_for_unknown_waits_for_the_final_label():
    samples = generate_noise(80)
    age = np.maximum(np.arange(8000) / RATE_HZ - 50, 0) / 0.25
    samples[:, 0] += 8 * (1 - np.exp(-((age / 0.4) ** 2))) * (1.2 - age) * np.exp(-age)
    results = run_analyser(samples, [{"label": "unknown"}, {"label": "explosion"}])
    (alarm,), (detection,) = list_alarms(results), list_findings(results, "detection")
    assert alarm["label"] == detection["label"] == "explosion"
    assert alarm["time_s"] < 58


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "expected_pa"),
    [
        ("burst-15-hz.SAC", [39.8]),
        ("array-40-pa", [35.5]),  # the highest sample: the front falls between two samples
        ("three-monitors", [72.8, 21.7]),
    ],
)
def test_recorded_exceedances_alarm_with_the_true_peak(name, expected_pa):
    cases = get_shared_path("../cases/alarms")
    result = run_cli("edge-run", "--config", cases / "limit-20-pa.toml", "--input", cases / name)
    peaks_pa = [alarm["peak_pa"] for alarm in parse_events(result.stdout, "alarm")]
    assert peaks_pa == pytest.approx(expected_pa, rel=0.02)
    if name == "array-40-pa":
        (detection,) = parse_events(result.stdout, "detection")
        assert detection["peak_pa"] == pytest.approx(peaks_pa[0], rel=0.001)


@pytest.mark.slow
def test_brp_detection_keeps_the_label_of_its_alarm(tmp_path):
    (tmp_path / "box.toml").write_text('[[infrasound.alarms]]\nlabel = "explosion"\n')
    files = sorted(get_shared_path("infrasound/brp_uttr_explosion").glob("*.SAC"))
    output = run_cli("edge-run", "--config", tmp_path / "box.toml", "--input", *files).stdout
    alarms, detections = parse_events(output, "alarm"), parse_events(output, "detection")
    assert alarms
    for alarm in alarms:
        onset_s = parse_iso_time(alarm["onset"])
        (detection,) = [e for e in detections if abs(parse_iso_time(e["time"]) - onset_s) < 1]
        assert (detection["label"], detection["confidence"]) == ("explosion", alarm["confidence"])
        assert alarm["offset_s"] - detection["offset_s"] < 10


@pytest.mark.slow
@pytest.mark.parametrize("name", ["pressure.csv.xz", "pressure-and-temperature.csv.xz"])
def test_temperature_column_does_not_hide_a_recorded_arrival(name):
    path = get_shared_path("../cases/alarms") / name
    output = run_cli("edge-run", "--model", "infrasound", "--input", path).stdout
    (detection,) = parse_events(output, "detection")
    assert detection["peak_pa"] == pytest.approx(35, rel=0.02)
