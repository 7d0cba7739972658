"""Levels and alarms, on a sensor that reports formaldehyde without a model."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vedette_edge.application import Site
from vedette_edge.apps.gas import APPLICATION
from vedette_edge.apps.gas.alarms.limits import resolve_alarm_limits
from vedette_edge.apps.gas.units import convert_concentration
from vedette_edge.bundle import Bundle, load_bundle
from vedette_edge.pipeline import Pipeline
from vedette_hw.signal import SignalSpec

SPEC = SignalSpec(("formaldehyde_ppb",), 1.0, "ppb", "gas")
MANIFEST = APPLICATION.without_model(SPEC)


def create_pipeline(start_s=0.0, memory=None, channels=SPEC.channels, **options):
    site, spec = Site(options, {} if memory is None else memory), SignalSpec(tuple(channels), 1.0)
    return Pipeline(Bundle(APPLICATION.without_model(spec), {}), spec, site=site, start_s=start_s)


def add_noise(samples):
    return (samples + np.random.default_rng(0).normal(0, 2, samples.shape)).round()


def get_faults(events):
    kinds = ("fault", "recovery")
    return [(event["kind"], event["what"]) for event in events if event["kind"] in kinds]


def get_rule(pipeline):
    return pipeline.get_rule_health()["formaldehyde_ppb"]


def generate_steps(*pairs):
    return np.concatenate([np.full(seconds, ppb, float) for ppb, seconds in pairs])


def get_alarms(events):
    return [(event["offset_s"], event["level"]) for event in events if event["kind"] == "alarm"]


def test_concentration_conversion_at_25_celsius():
    assert convert_concentration(1, "ppm", "mg/m3", "HCHO") == pytest.approx(1.228, abs=1e-3)
    assert convert_concentration(80, "ug/m3", "ppb", "formaldehyde_ppb") == pytest.approx(
        65.13, abs=0.01
    )
    assert convert_concentration(9, "ppm", "mg/m3", "co_ppm") == pytest.approx(10.31, abs=0.01)
    assert convert_concentration(1, "ppm", "ppb", "mystery") == 1000
    assert convert_concentration(1, "ppm", "mg/m3", "mystery") is None


@pytest.mark.parametrize(
    ("options", "levels_ppb", "average_s"),
    [
        ({}, [65.13, 130.27], 60),
        ({"preset": "gbt18883"}, [65.13], 3600),
        ({"preset": "who"}, [81.42], 1800),
        (
            {"limits": {"Formaldehyde_PPB": {"levels": {"b": 2, "a": 1}, "unit": "ppm"}}},
            [1e3, 2e3],
            60,
        ),
    ],
)
def test_limits_are_converted_to_target_unit(options, levels_ppb, average_s):
    (limits,) = resolve_alarm_limits(MANIFEST, options).by_target.values()
    assert list(limits.levels.values()) == pytest.approx(levels_ppb, abs=0.01)
    assert limits.average_s == average_s


def test_default_limits_of_model():
    manifest = load_bundle("gas").manifest
    limits = resolve_alarm_limits(manifest, {}).by_target
    assert limits["formaldehyde_mg_m3"].levels == {"mild": 0.08, "severe": 0.16}
    assert resolve_alarm_limits(manifest, {"preset": "none"}).by_target == {}


@pytest.mark.parametrize(
    ("name", "limit_ppb"), [("formaldehyde", 2), ("HCHO", 2), ("formaldehyde_ppm", 2000)]
)
def test_unambiguous_name_selects_target(name, limit_ppb):
    resolved = resolve_alarm_limits(MANIFEST, {"limits": {name: {"levels": {"high": 2}}}})
    assert resolved.by_target["formaldehyde_ppb"].levels == {"high": pytest.approx(limit_ppb)}
    assert resolved.unsatisfiable_rules == []


HIGH = {"levels": {"high": 9}}


@pytest.mark.parametrize(
    ("channels", "options", "expected"),
    [
        (["formaldehyde_ppb"], {"limits": {"co_ppm": HIGH}}, "gives formaldehyde_ppb"),
        (["co_ppm", "co_mg_m3", "no2_ppb"], {"limits": {"co": HIGH}}, "gives co_ppm, co_mg_m3:"),
        (["co_ppm"], {"limits": {"co": HIGH, "co_ppm": HIGH}}, "same target"),
        (["co_ppm"], {"preset": "who"}, "needs a target named like formaldehyde"),
        (["voc_ppb"], {"limits": {"voc_ppb": HIGH | {"unit": "mg/m3"}}}, "Cannot convert"),
        (["co_ppm"], {"watch": ["spoiled"]}, "has no classes"),
    ],
)
def test_rule_that_matches_no_target_is_unsatisfiable(channels, options, expected):
    rules = create_pipeline(channels=channels, **options).get_rules()
    (reason,) = [rule.unsatisfiable_reason for rule in rules if rule.unsatisfiable_reason]
    assert expected in reason


def test_levels_follow_average_with_hysteresis():
    samples = generate_steps(
        (20, 300), (400, 3), (20, 297), (70, 300), (62, 300), (200, 300), (20, 300)
    )
    events = create_pipeline().push(samples)
    assert [level for _, level in get_alarms(events)] == ["mild", "severe", "mild", "normal"]
    assert get_alarms(events)[0] == (654, "mild")
    levels = [event["level"] for event in events if event["kind"] == "reading"]
    assert levels[299::300] == ["normal", "normal", "mild", "mild", "severe", "normal"]


def test_alarm_reason_avoids_exponent_notation():
    limits = {"formaldehyde_ppb": {"levels": {"high": 1000}}}
    events = create_pipeline(limits=limits, warm_up_s=0).push(generate_steps((1500, 60)))
    (reason,) = [event["reason"] for event in events if event["kind"] == "alarm"]
    assert reason.endswith("is 1500, at or above 1000 ppb.")


def test_constant_placeholder_after_power_on_raises_no_alarm():
    events = create_pipeline().push(generate_steps((900, 170), (20, 200)))
    assert not get_alarms(events)
    assert {(event["state"], event["level"]) for event in events[:180]} == {("warming_up", None)}
    assert (events[-1]["state"], events[-1]["level"]) == ("ready", "normal")


@pytest.mark.parametrize("settling_s", [10, 40])
def test_decay_after_power_on_raises_no_alarm(settling_s):
    samples = add_noise(20 + 8000 * np.exp(-np.arange(400) / settling_s)).clip(max=5000)
    assert get_alarms(create_pipeline().push(samples)) == []


@pytest.mark.parametrize("steps", [[(300, 60)], [(20, 30), (300, 60)]])
def test_warm_sensor_alarms_in_short_recording(steps):
    events = create_pipeline().push(add_noise(generate_steps(*steps)))
    assert get_alarms(events)[-1][1] == "severe"


@pytest.mark.parametrize("segment_s", [8, 150])
def test_repeated_restarts_do_not_hide_concentration(segment_s):
    memory, levels = {}, []
    samples = add_noise(generate_steps((1500, 6 * segment_s)))
    for index, segment in enumerate(np.split(samples, 6)):
        memory = json.loads(json.dumps(memory))
        events = create_pipeline(index * (segment_s + 20), memory).push(segment)
        levels += [level for _, level in get_alarms(events)]
    assert levels == ["mild", "severe"]


def test_cold_channel_does_not_hide_other_channel():
    samples = np.column_stack([add_noise(generate_steps((300, 60))), np.zeros(60)])
    events = create_pipeline(channels=["formaldehyde_ppb", "co_ppm"]).push(samples)
    assert get_alarms(events)[-1][1] == "severe"


def test_alarm_states_lower_bound_that_set_its_level():
    events = create_pipeline(warm_up_s=0).push(generate_steps((280, 60)))
    mild, severe = [event for event in events if event["kind"] == "alarm"]
    assert mild["limit"] <= mild["average"] < severe["limit"] <= severe["average"]
    assert f"formaldehyde_ppb is at least {mild['average']:g}," in mild["reason"]


def test_reason_within_hysteresis_does_not_claim_limit():
    pipeline = create_pipeline(warm_up_s=0)
    pipeline.push(generate_steps((100, 100), (62, 100)))
    rule = get_rule(pipeline)
    assert (rule.state, rule.level, rule.value, rule.unit) == ("alarm", "mild", 62, "ppb")
    assert "is 62, not yet below 58.6" in rule.reason


def test_missing_values_give_no_data_and_keep_alarm():
    pipeline = create_pipeline(warm_up_s=0)
    pipeline.push(generate_steps((300, 100), (np.nan, 2)))
    assert get_rule(pipeline).state == "alarm"
    events = pipeline.push(generate_steps((np.nan, 100)))
    rule = get_rule(pipeline)
    assert (rule.state, rule.latched, rule.level) == ("no_data", True, "severe")
    assert get_faults(events) == [("fault", "not_monitoring")]


def test_sparse_values_above_limit_are_never_ok():
    samples = generate_steps((100, 600))
    samples[np.arange(600) % 3 > 0] = np.nan
    assert ("fault", "not_monitoring") in get_faults(create_pipeline(warm_up_s=0).push(samples))


@pytest.mark.parametrize("stuck_ppb", [0, 21])
def test_stuck_sensor_gives_no_data_until_it_varies(stuck_ppb):
    pipeline, noise = create_pipeline(), add_noise(generate_steps((20, 200)))
    events = pipeline.push(np.concatenate([noise, generate_steps((stuck_ppb, 70))]))
    assert get_faults(events) == [("fault", "stuck")]
    assert (get_rule(pipeline).state, events[-1]["level"]) == ("no_data", None)
    assert get_faults(pipeline.push(noise)) == [("recovery", "stuck")]
    assert get_rule(pipeline).state == "ok"


def test_coarse_or_clipped_sensor_is_not_stuck():
    decay_to_zero = add_noise(np.linspace(50, -50, 1000)).clip(min=0)
    assert get_faults(create_pipeline().push(decay_to_zero)) == []
    assert get_faults(create_pipeline().push(generate_steps((20, 2000), (21, 2000)))) == []


def test_configured_warm_up_suppresses_values():
    events = create_pipeline(warm_up_s=5).push(generate_steps((20, 7)))
    assert [event["values"]["formaldehyde_ppb"] for event in events] == [None] * 5 + [20] * 2


@pytest.mark.parametrize(("gap_s", "state"), [(5, "ready"), (90, "warming_up")])
def test_hourly_average_and_alarm_survive_restart(gap_s, state):
    memory = {}
    assert (
        len(
            get_alarms(
                create_pipeline(memory=memory, preset="gbt18883").push(generate_steps((100, 3000)))
            )
        )
        == 1
    )
    restarted = create_pipeline(3000 + gap_s, json.loads(json.dumps(memory)), preset="gbt18883")
    events = restarted.push(generate_steps((10, 400)))
    assert events[0]["state"] == state
    assert (get_alarms(events), events[-1]["level"]) == ([], "exceeded")


def test_partial_average_alarms_once_lower_bound_exceeds_limit():
    events = create_pipeline(preset="who", warm_up_s=0).push(generate_steps((1000, 200)))
    assert get_alarms(events) == [(146, "exceeded")]
    assert events[100]["level"] is None


@given(cuts=st.lists(st.integers(0, 900), max_size=8), seed=st.integers(0, 99))
def test_alarms_are_chunking_invariant(cuts, seed):
    samples = np.random.default_rng(seed).choice([0, 70, 200, np.nan], 30).repeat(30)
    pipeline = create_pipeline()
    events = [event for chunk in np.split(samples, sorted(cuts)) for event in pipeline.push(chunk)]
    assert get_alarms(events) == get_alarms(create_pipeline().push(samples))
