"""An update that would monitor less is refused, whatever the box runs and has stored."""

from dataclasses import replace

import numpy as np
import pytest

from releases import BoxFixture, Publisher, make_bundle, patch_validation_to_fork, simulate_signal
from support import get_shared_path, run_cli
from vedette_edge.models.coverage import Coverage, find_reductions
from vedette_edge.models.lifecycle import UpdateError
from vedette_edge.pipeline import Pipeline
from vedette_edge.rules import AlarmRule
from vedette_edge.store.sensor_state import SensorSetup, SensorState
from vedette_hw.signal import Chunk
from vedette_hw.sim.gas import TARGET

RULE = AlarmRule("co", "co is over 30 ppm")
ACTIVE = Coverage("gas", {"co": RULE}, {"co": "ppm", "voc": None}, ("fresh", "spoiled"))


@pytest.fixture
def publisher(tmp_path, monkeypatch):
    patch_validation_to_fork(monkeypatch)
    return Publisher(tmp_path)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"application": "thz"}, "it is for thz, but this sensor is for gas"),
        ({"rules": {}}, "the alarm rule co (co is over 30 ppm) would end"),
        (
            {"rules": {"co": replace(RULE, unsatisfiable_reason="Out of range.")}},
            "the alarm rule co could never fire (Out of range)",
        ),
        ({"targets": {"co": "ppm"}}, "it lacks the target voc (it has co)"),
        ({"targets": {"co": "ppb", "voc": None}}, "it gives co in ppb instead of ppm"),
        ({"labels": ("fresh", "stale")}, "it lacks the label spoiled"),
    ],
)
def test_each_reduction_is_described(changes, expected):
    assert find_reductions(ACTIVE, replace(ACTIVE, **changes)) == [expected]


def test_additions_and_unsatisfiable_rules_are_no_reduction():
    broken = AlarmRule("no2", "no2 is over 1 ppm", unsatisfiable_reason="No such target.")
    active = replace(ACTIVE, rules={"co": RULE, "no2": broken})
    targets = {"voc": "ppb", "co": "ppm", "nh3": "ppm"}
    candidate = replace(ACTIVE, targets=targets, labels=("spoiled", "fresh", "stale"))
    assert find_reductions(active, candidate) == []


@pytest.mark.parametrize("shadow_s", [0, 60])
@pytest.mark.parametrize("has_signal", [True, False])
def test_renamed_target_is_refused_unless_allowed(publisher, tmp_path, has_signal, shadow_s):
    signal = simulate_signal("gas", 30) if has_signal else None
    box = BoxFixture(tmp_path, publisher.directory, publisher.root, signal=signal)
    publisher.publish(make_bundle(1))
    box.update()
    publisher.publish(make_bundle(2, targets={"HCHO": None}))
    with pytest.raises(UpdateError, match=f"alarm rule {TARGET} .* lacks the target {TARGET}"):
        box.update(is_manual=False, shadow_s=shadow_s)
    assert box.slot.read_state().candidate is None
    assert box.load_active_title() == "m@1"
    assert box.update(allows_reduction=True) == "Installed m@2."


def test_rule_without_data_under_the_candidate_is_refused(publisher, tmp_path, monkeypatch):
    original = Pipeline.push_chunk

    def push_chunk(pipeline, chunk):
        if pipeline.bundle.title == "m@2" and chunk.times_s[0] - signal.times_s[0] > 30:
            chunk = replace(chunk, samples=np.full_like(chunk.samples, np.nan))
        return original(pipeline, chunk)

    signal = simulate_signal("gas", 120)
    box = BoxFixture(tmp_path, publisher.directory, publisher.root, signal=signal)
    SensorState(box.data, "sensor").save_setup(SensorSetup({"gas": {"warm_up_s": 0}}, "gas"))
    monkeypatch.setattr(Pipeline, "push_chunk", push_chunk)
    publisher.publish(make_bundle(2))
    with pytest.raises(UpdateError, match=f"leaves the rule .*{TARGET}.* without data"):
        box.update()


@pytest.mark.parametrize("application", ["infrasound", "thz", "radar"])
def test_equal_model_is_installed_without_signal(publisher, tmp_path, application):
    box = BoxFixture(tmp_path, publisher.directory, publisher.root)
    SensorState(box.data, "sensor").save_setup(SensorSetup(model=application))
    publisher.publish(make_bundle(1, application))
    assert box.update() == "Installed m@1."


def test_other_application_is_refused_without_signal(publisher, tmp_path):
    box = BoxFixture(tmp_path, publisher.directory, publisher.root)
    SensorState(box.data, "sensor").save_setup(SensorSetup(model="gas"))
    publisher.publish(make_bundle(1, "infrasound"))
    with pytest.raises(UpdateError, match="is for infrasound, but this sensor is for gas"):
        box.update()


@pytest.mark.parametrize("is_model_free", [True, False])
def test_model_selected_by_the_stream_is_compared(publisher, tmp_path, is_model_free):
    signal = simulate_signal("gas", 30)
    spec, samples = replace(signal.spec, application="gas"), signal.samples
    if is_model_free:
        spec = replace(spec, channels=(*spec.channels, "co_ppm"))
        samples = np.column_stack([samples, np.ones(len(samples))])
    signal = Chunk(spec, samples, signal.times_s)
    box = BoxFixture(tmp_path, publisher.directory, publisher.root, signal=signal)
    publisher.publish(make_bundle(1, targets={"voc_ppm": "ppm"}))
    expected = "co_ppm" if is_model_free else TARGET
    with pytest.raises(UpdateError, match=f"lacks the target {expected}"):
        box.update()


@pytest.mark.slow
def test_update_command_uses_the_options_of_a_replay(tmp_path):
    cases = get_shared_path("../cases/alarms")
    publisher, data = Publisher(tmp_path), ("--data-dir", tmp_path / "box")
    config = tmp_path / "box.toml"
    config.write_text(f"[gas.limits.{TARGET}]\nlevels = {{ custom = 0.123 }}\n")
    source = ("--input", cases / "gas-clean.csv.xz", "--model", "gas")
    run_cli("edge-run", *source, "--config", config, *data)
    publisher.publish((cases / "gas-target-hcho.bundle").read_bytes())
    repository = ("--from", publisher.directory, "--root", publisher.root)
    result = run_cli("edge-ctl", "update", *repository, *data, status=1)
    assert f"lacks the target {TARGET}" in result.stderr
    assert "0.123" in result.stderr
