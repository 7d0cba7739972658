"""The two pipelines of a swap are two event factories, so their IDs differ."""

import pytest

from vedette_edge.events import EventFactory, Finding, create_alarm_finding, create_fault_finding
from vedette_edge.models.deduplication import EventDeduplicator
from vedette_hw.signal import Fault

OLD, NEW = EventFactory(first_sample_s=0), EventFactory(first_sample_s=0)


def create_detection(factory, start_s, end_s, subject=None, **fields):
    finding = Finding(
        "detection", start_s, fields, f"{start_s}{fields}", subject=subject, end_s=end_s
    )
    return factory.create_event(finding)


def create_reading(factory, time_s):
    return factory.create_event(Finding("reading", time_s, {}))


def create_onset_alarm(factory, time_s, onset_s, rule):
    finding = create_alarm_finding(time_s, {"reason": ""}, subject=rule, onset_s=onset_s)
    return factory.create_event(finding)


def create_level_alarm(time_s, target, previous, level):
    fields = {"reason": target, "previous": previous, "level": level}
    finding = create_alarm_finding(time_s, fields, subject=target, is_level_change=True)
    return NEW.create_event(finding)


def create_fault(factory, what, channel):
    return factory.create_event(create_fault_finding(Fault(50, what, "", channel)))


def test_events_pass_unchanged_without_swap():
    events = [create_detection(OLD, 10, 20), create_detection(OLD, 10, 20), create_reading(OLD, 20)]
    assert EventDeduplicator().filter_closed_events(events) == events


@pytest.mark.parametrize("preserve_ids", [True, False])
def test_open_event_continues_in_new_pipeline(preserve_ids):
    deduplicator = EventDeduplicator(preserve_ids=preserve_ids)
    old, new = create_detection(OLD, 100, 110), create_detection(NEW, 101, 110)
    assert deduplicator.merge_at_swap([old], [], [new]) == []
    (still_open,) = deduplicator.filter_open_events([new])
    (closed,) = deduplicator.filter_closed_events([create_detection(NEW, 101, 130)])
    assert closed["id"] == still_open["id"] == (old if preserve_ids else new)["id"]
    assert closed["offset_s"] == 101


def test_event_older_than_warm_up_keeps_id_and_start_across_two_swaps():
    deduplicator, old = EventDeduplicator(), create_detection(OLD, 100, 2000)
    second, third = create_detection(NEW, 800, 2000), create_detection(EventFactory(), 900, 2100)
    assert deduplicator.merge_at_swap([old], [], [second]) == []
    assert deduplicator.merge_at_swap([second], [], [third]) == []
    (closed,) = deduplicator.filter_closed_events([third])
    assert (closed["id"], closed["time"], closed["offset_s"]) == (old["id"], old["time"], 100)


def test_simultaneous_events_are_paired_by_their_measurements():
    deduplicator = EventDeduplicator()
    old = [create_detection(OLD, 100, 2000, bearing=value) for value in (40.0, 250.0)]
    new = [create_detection(NEW, 800, 2000, bearing=value) for value in (252.0, 41.0)]
    assert deduplicator.merge_at_swap(old, [], new) == []
    ids = [event["id"] for event in deduplicator.filter_open_events(new)]
    assert ids == [old[1]["id"], old[0]["id"]]


@pytest.mark.parametrize(
    "open_events",
    [[], [create_detection(NEW, 113, 120)], [create_detection(NEW, 100, 110, subject="other")]],
    ids=["none", "later", "other subject"],
)
def test_open_event_without_successor_is_closed_at_swap(open_events):
    old = create_detection(OLD, 100, 110)
    assert EventDeduplicator().merge_at_swap([old], [], open_events) == [old]


@pytest.mark.parametrize(
    ("start_s", "end_s", "is_duplicate"),
    [(101, 300, True), (60, 201, True), (130, 230, True), (170, 270, False), (203, 210, False)],
)
def test_published_event_is_not_repeated_after_swap(start_s, end_s, is_duplicate):
    deduplicator, new = EventDeduplicator(), create_detection(NEW, start_s, end_s)
    deduplicator.filter_closed_events([create_detection(OLD, 100, 200)])
    deduplicator.merge_at_swap([], [], [])
    assert deduplicator.filter_closed_events([new]) == ([] if is_duplicate else [new])


def test_only_readings_after_last_published_one_come_from_warm_up():
    deduplicator, readings = EventDeduplicator(), [create_reading(NEW, t) for t in (9, 10, 11)]
    assert deduplicator.merge_at_swap([], readings, []) == []
    deduplicator.filter_closed_events([create_reading(OLD, 10)])
    assert deduplicator.merge_at_swap([], readings, []) == readings[2:]


def test_warm_up_alarm_is_published_only_if_new_and_about_open_event():
    deduplicator = EventDeduplicator()
    deduplicator.filter_closed_events([create_onset_alarm(OLD, 102, 100, "loud")])
    about_closed = create_onset_alarm(NEW, 22, 20, "long")
    repeated = create_onset_alarm(NEW, 109, 100.5004, "loud")
    new = create_onset_alarm(NEW, 109, 100.5004, "long")
    warm_up_events = [about_closed, create_detection(NEW, 20, 30), repeated, new]
    open_events = [create_detection(NEW, 100.5004, 110)]
    assert deduplicator.merge_at_swap([], warm_up_events, open_events) == [new]


def test_warm_up_fault_is_published_only_if_new():
    deduplicator = EventDeduplicator()
    deduplicator.filter_closed_events([create_fault(OLD, "stuck", "a")])
    faults = [create_fault(NEW, *key) for key in (("stuck", "a"), ("stuck", "b"), ("dead", "a"))]
    assert deduplicator.merge_at_swap([], faults, []) == faults[1:]


def test_warm_up_level_changes_are_merged_by_subject():
    warm_up_events = [
        create_level_alarm(10, "co", "normal", "low"),
        create_level_alarm(11, "no2", "normal", "high"),
        create_level_alarm(12, "co", "low", "high"),
        create_level_alarm(13, "no2", "high", "normal"),
        create_reading(NEW, 60),
    ]
    (alarm,) = EventDeduplicator().merge_at_swap([], warm_up_events, [])
    assert (alarm["reason"], alarm["previous"], alarm["level"]) == ("co", "normal", "high")
    assert (alarm["time"], alarm["offset_s"]) == (warm_up_events[-1]["time"], 60)


def test_field_names_have_no_special_meaning():
    fields = {"reason": "", "previous": 1, "level": 2, "onset": "slow", "end": "north"}
    deduplicator, event = EventDeduplicator(), NEW.create_event(Finding("alarm", 10, fields))
    deduplicator.filter_closed_events([event])
    assert deduplicator.merge_at_swap([], [event], []) == []
    assert deduplicator.filter_closed_events([event]) == [event]
