import json
import os
import pickle

import msgspec
import numpy as np
import pytest

from vedette_edge.events import (
    EventFactory,
    EventKind,
    Finding,
    create_alarm_finding,
    format_iso_time,
    get_traits,
    is_periodic,
    replace_fields,
)
from vedette_edge.sinks.stdout import format_event


def test_event_is_plain_json_without_nan():
    fields = {"a": np.float32("nan"), "b": {"c": np.inf, "d": np.arange(2)}, "e": np.float64(1.5)}
    event = EventFactory("box", "s", "f.csv", 10.0).create_event(
        Finding("reading", 12.5, fields), "m@1"
    )
    assert json.loads(json.dumps(event, allow_nan=False)) == {
        "id": event["id"],
        "kind": "reading",
        "time": "1970-01-01T00:00:12.500Z",
        "box": "box",
        "sensor": "s",
        "model": "m@1",
        "input": "f.csv",
        "offset_s": 2.5,
        "a": None,
        "b": {"c": None, "d": [0, 1]},
        "e": 1.5,
    }


@pytest.mark.parametrize("kind", [EventKind.READING, "reading"])
def test_kind_is_enum_member_or_plain_string(kind):
    event = EventFactory().create_event(Finding(kind, 0, {}))
    assert (type(event["kind"]), event["kind"], is_periodic(event)) == (str, "reading", True)


def test_traits_survive_copying_and_pickling_but_are_not_published():
    finding = create_alarm_finding(5, {"reason": "r"}, subject="rule 1", onset_s=2)
    event = EventFactory().create_event(finding)
    copy = replace_fields(pickle.loads(pickle.dumps(event)), {"interrupted": True})
    assert (get_traits(copy).subject, get_traits(copy).onset_s) == ("rule 1", 2)
    assert " ".join(json.loads(msgspec.json.encode(event))) == "id kind time box sensor reason"


def test_alarm_requires_its_fields():
    with pytest.raises(ValueError, match=r"lack \['reason'\]"):
        create_alarm_finding(0, {})
    with pytest.raises(ValueError, match=r"lack \['previous'\]"):
        create_alarm_finding(0, {"reason": "", "level": "high"}, is_level_change=True)


def test_non_utf8_file_name_becomes_valid_unicode():
    name, escaped = os.fsdecode("ä".encode() + b"\xe4.csv"), r"ä\xe4.csv"
    fields = {"files": [{name: name}], "other": "\ud800"}
    event = EventFactory(input=name).create_event(Finding("fault", 0, fields, key=name))
    decoded = json.loads(msgspec.json.encode(event))
    assert (decoded["input"], decoded["files"]) == (escaped, [{escaped: escaped}])
    assert decoded["other"] == "\N{REPLACEMENT CHARACTER}"


def test_times_round_to_the_nearest_millisecond():
    assert format_iso_time(1_333_994_459.9996) == "2012-04-09T18:01:00.000Z"


def test_text_format_omits_detail_fields():
    fields = {"band_hz": [1, 8], "elements": ["n", "e"], "steady": False, "ongoing": True}
    text = format_event(EventFactory().create_event(Finding("detection", 0, fields)))
    assert text == "1970-01-01 00:00:00Z  detection  2 elements  ongoing"


def test_text_format_escapes_control_characters():
    event = EventFactory().create_event(
        Finding("fault", 0, {"channel": "\x1b[2Jx", "reason": "a\nb"})
    )
    assert format_event(event).isprintable()


def test_end_field_of_plugin_finding_defines_its_interval():
    assert Finding("detection", 0.0, {"end": "1970-01-01T00:01:30.000Z"}).end_s == 90.0
    assert Finding("detection", 0.0, {"end": "north"}).end_s is None
