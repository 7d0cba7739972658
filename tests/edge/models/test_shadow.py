import pytest

from vedette_edge.events import EventFactory, Finding
from vedette_edge.models.shadow import compute_agreement


def create_event(time_s, value=100.0, label="co", kind="reading"):
    fields = {"label": label, "values": {"ppm": value}}
    return EventFactory().create_event(Finding(kind, time_s, fields))


@pytest.mark.parametrize(
    ("other", "agreement"),
    [
        (create_event(15, 91.0), 1.0),
        (create_event(15.1), 0.0),
        (create_event(10, 89.0), 0.0),
        (create_event(10, None), 0.0),
        (create_event(10, label="no2"), 0.0),
        (create_event(10, kind="alarm"), 0.0),
    ],
)
def test_agreement_needs_same_kind_label_time_and_value(other, agreement):
    assert compute_agreement([create_event(10)], [other], 0, 20) == (agreement, 2)


def test_faults_and_events_outside_interval_are_not_counted():
    events = [create_event(0), create_event(10, kind="fault"), create_event(21)]
    assert compute_agreement(events, [], 0, 20) == (None, 0)
    assert compute_agreement([create_event(5), create_event(15)], [create_event(5)], 0, 20) == (
        0.667,
        3,
    )
