import json

import msgspec
import pytest

from vedette_edge.models import lifecycle
from vedette_edge.models.lifecycle import InstalledModel, ModelState, SlotState
from vedette_hw.errors import VedetteError


def create_model(name, **fields):
    return InstalledModel(name, name, "gas", **fields)


def install_release(state, name, use_shadow=False, **fields):
    return lifecycle.install_release(state, create_model(name, **fields), use_shadow=use_shadow)


def clear_events(state):
    return lifecycle.acknowledge_events(state, [event.id for event in state.pending_events])


def get_titles(state):
    return [model.title for model in state.models]


# In each state, "a" is the configured model and "b" is the subject.
ABSENT = lifecycle.install_configured(SlotState(), create_model("a"), "a")
SHADOW = clear_events(install_release(ABSENT, "b", use_shadow=True))
PROBATION = clear_events(install_release(ABSENT, "b"))
CONFIRMED = clear_events(lifecycle.confirm_model(PROBATION, "b"))
REJECTED = clear_events(lifecycle.reject_model(PROBATION, "b", "why"))
STATES = {
    None: ABSENT,
    ModelState.SHADOW: SHADOW,
    ModelState.PROBATION: PROBATION,
    ModelState.CONFIRMED: CONFIRMED,
    ModelState.REJECTED: REJECTED,
}
TRANSITIONS = {
    "configure": lambda state: lifecycle.install_configured(state, create_model("b"), "b"),
    "add fallback": lambda state: lifecycle.add_fallback(state, create_model("b"), "b"),
    "refuse": lambda state: lifecycle.refuse_release(state, create_model("b"), "why"),
    "install": lambda state: install_release(state, "b"),
    "install in shadow": lambda state: install_release(state, "b", use_shadow=True),
    "agree": lambda state: lifecycle.finish_shadow(state, "b", 0.9, 10, 0.9),
    "no events": lambda state: lifecycle.finish_shadow(state, "b", None, 0, 0.9),
    "disagree": lambda state: lifecycle.finish_shadow(state, "b", 0.8, 10, 0.9),
    "confirm": lambda state: lifecycle.confirm_model(state, "b"),
    "reject": lambda state: lifecycle.reject_model(state, "b", "why"),
    "roll back": lifecycle.roll_back,
    "withdraw": lambda state: lifecycle.withdraw_releases(state, ["b"]),
}


@pytest.mark.parametrize(
    ("source", "transition", "target", "active", "events"),
    [
        (None, "configure", "configured", "b", []),
        ("rejected", "configure", "configured", "b", []),
        (None, "add fallback", "configured", "a", []),
        (None, "refuse", "rejected", "a", ["refused"]),
        (None, "install", "probation", "b", ["installed"]),
        ("rejected", "install", "probation", "b", ["installed"]),
        (None, "install in shadow", "shadow", "a", ["shadowing"]),
        ("rejected", "install in shadow", "shadow", "a", ["shadowing"]),
        ("shadow", "agree", "probation", "b", ["compared", "installed"]),
        ("shadow", "no events", "probation", "b", ["compared", "installed"]),
        ("shadow", "disagree", "rejected", "a", ["compared", "refused"]),
        ("probation", "confirm", "confirmed", "b", ["confirmed"]),
        ("shadow", "reject", "rejected", "a", ["refused"]),
        ("probation", "reject", "rejected", "a", ["rolled_back"]),
        ("confirmed", "reject", "rejected", "a", ["rolled_back"]),
        ("shadow", "roll back", "rejected", "a", ["refused"]),
        ("confirmed", "roll back", "rejected", "a", ["rolled_back"]),
        ("shadow", "withdraw", None, "a", []),
        ("confirmed", "withdraw", None, "a", ["rolled_back"]),
    ],
)
def test_transition_table(source, transition, target, active, events):
    before = STATES[source]
    snapshot = msgspec.json.encode(before)
    after = TRANSITIONS[transition](before)
    assert before.get_model_state("b") == source
    assert (after.get_model_state("b"), after.active.title) == (target, active)
    assert ("b" in after.failures) == (target == "rejected")
    assert [event.fields["what"] for event in after.pending_events] == events
    assert msgspec.json.encode(before) == snapshot


@pytest.mark.parametrize(
    ("transition", "sources"),
    [
        ("agree", [None, "probation", "confirmed", "rejected"]),
        ("confirm", [None, "shadow", "confirmed", "rejected"]),
        ("reject", [None, "rejected"]),
        ("withdraw", [None, "rejected"]),
    ],
)
def test_transition_from_other_state_changes_nothing(transition, sources):
    for source in sources:
        assert TRANSITIONS[transition](STATES[source]) == STATES[source]


def test_rejection_skips_unconfirmed_models_but_manual_rollback_does_not():
    state = install_release(PROBATION, "c")
    assert get_titles(lifecycle.reject_model(state, "c", "why")) == ["a"]
    assert get_titles(lifecycle.roll_back(state)) == ["a", "b"]
    assert get_titles(lifecycle.reject_model(state, "b", "why")) == ["a", "c"]


def test_history_is_bounded_and_retains_last_confirmed_model():
    state = ABSENT
    for index in range(100):
        state = install_release(state, f"r{index}")
        state = lifecycle.refuse_release(state, create_model(f"f{index}"), "why")
    assert get_titles(state) == ["a", "r97", "r98", "r99"]
    assert list(state.failures) == [f"f{index}" for index in range(80, 100)]
    assert len(state.pending_events) == lifecycle.MAX_PENDING_EVENTS


def test_only_model_is_neither_withdrawn_nor_rolled_back():
    state = install_release(SlotState(), "b", is_replayed=False)
    assert lifecycle.withdraw_releases(state, ["b"]) == state
    with pytest.raises(VedetteError, match="no earlier model"):
        lifecycle.roll_back(state)


def test_sensor_that_ran_without_model_can_roll_back_to_none():
    state = install_release(SlotState(), "b", use_shadow=True)
    assert state.get_model_state("b") is ModelState.PROBATION
    assert lifecycle.roll_back(state).active.digest is None


def test_run_time_accumulates_and_restarts_after_shadow():
    state = lifecycle.add_run_time(lifecycle.add_run_time(SHADOW, "b", 2), "b", 3)
    assert (state.candidate.run_time_s, state.active.run_time_s) == (5, 0)
    assert TRANSITIONS["agree"](state).active.run_time_s == 0


def test_stored_field_names_are_stable():
    stored = json.loads(msgspec.json.encode(lifecycle.roll_back(PROBATION)))
    assert " ".join(stored) == "format models candidate configured failures notices"
    assert " ".join(stored["models"][0]) == (
        "digest title application is_update is_proven is_replayed served_s"
        " options_digest allows_reduction"
    )
    assert " ".join(stored["failures"]["b"]) == "model reason time_s has_run is_deferred"
    assert " ".join(stored["notices"][0]) == "id time_s fields"
