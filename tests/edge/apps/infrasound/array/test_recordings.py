"""Public array recordings, through `edge-run` with its default settings."""

import csv

import pytest

from support import get_shared_path, parse_events, run_cli
from vedette_edge.apps.infrasound.array.geometry import compute_angle_difference_deg
from vedette_edge.events import parse_iso_time


def replay_recording(dataset, pattern, geometry=None):
    files = sorted(get_shared_path(f"infrasound/{dataset}").glob(pattern))
    geometry_flags = (
        ["--geometry", get_shared_path(f"infrasound/{dataset}/{geometry}")] if geometry else []
    )
    return run_cli("edge-run", "--input", *files, *geometry_flags, "--model", "infrasound").stdout


def get_duration_s(event):
    return parse_iso_time(event["end"]) - parse_iso_time(event["time"])


def has_bearing(event, bearing_deg, within_deg):
    return abs(compute_angle_difference_deg(event["back_azimuth_deg"], bearing_deg)) <= within_deg


def find_detections(output, offset_s, bearing_deg, within_deg=3):
    return [
        event
        for event in parse_events(output, "detection")
        if 0 <= offset_s - event["offset_s"] <= get_duration_s(event)
        and has_bearing(event, bearing_deg, within_deg)
    ]


# The headers round positions to 10 m, which biases the bearings of the two thin triangles.
@pytest.mark.parametrize(
    ("elements", "within_deg"), [("1234", 3), ("123", 3), ("124", 3), ("234", 7), ("134", 12)]
)
def test_brp_has_separate_arrivals_from_two_directions(elements, within_deg):
    output = replay_recording("brp_uttr_explosion", f"YJ.BRP[{elements}]*.SAC")
    for offset_s, bearing_deg in [(428, 320), (700, 250), (830, 321)]:
        assert len(find_detections(output, offset_s, bearing_deg, within_deg)) == 1
    assert not parse_events(output, "fault")


def test_adak_bearing_matches_bogoslof_and_reversed_element_is_reported():
    output = replay_recording("adak_bogoslof", "*.mseed", "coordinates.csv")
    (eruption,) = find_detections(output, 550, 65)
    (fault,) = parse_events(output, "fault")
    assert (fault["what"], "02" in fault["channel"]) == ("reversed", True)
    assert fault["channel"] not in eruption["elements"]


def test_i53_matches_six_analyst_picks_with_few_transients():
    events = parse_events(replay_recording("i53_analyst_picks", "*.SAC"))
    transients = [event for event in events if not event["steady"]]
    picks = csv.DictReader(
        get_shared_path("infrasound/i53_analyst_picks/picks.csv").read_text().split()
    )
    matched = [
        any(
            abs(parse_iso_time(event["time"]) - parse_iso_time(pick["time_utc"])) <= 60
            and has_bearing(event, float(pick["back_azimuth_deg"]), 5)
            for event in transients
        )
        for pick in picks
    ]
    assert (sum(matched), len(matched)) == (6, 7)
    assert len(transients) <= 13


def test_weak_i53_transient_is_detected():
    assert find_detections(replay_recording("i53_transient_noise", "*.SAC"), 200, 122.6)


def test_park_microbaroms_are_steady_and_earthquake_is_not_detected():
    output = replay_recording("park_gem_array", "noise.mseed", "XP_PARK_inventory.xml")
    (steady,) = [event for event in parse_events(output, "detection") if event["steady"]]
    assert steady in find_detections(output, 50, 276)
    assert steady in find_detections(output, 850, 276)
    output = replay_recording("park_gem_array", "aftershock*", "XP_PARK_inventory.xml")
    assert not parse_events(output, "detection")


def replay_case(recording, geometry=None):
    directory = get_shared_path("../cases/alarms")
    flags = ["--geometry", directory / geometry] if geometry else []
    return run_cli("edge-run", "--input", directory / recording, *flags).stdout


def test_brp_with_late_clock_gives_fault_and_covering_error():
    output = replay_case("brp-one-clock-late.mseed", "brp-stations.csv")
    assert {event["what"] for event in parse_events(output, "fault")} & {"geometry", "late"}
    assert parse_events(output, "detection")
    for event in parse_events(output, "detection"):
        assert has_bearing(event, 322.9, 2 * event["back_azimuth_error_deg"])


def test_brp_in_feet_gives_geometry_fault_and_detection_without_bearing():
    output = replay_case("brp.mseed", "brp-stations-in-feet.csv")
    assert [event["what"] for event in parse_events(output, "fault")] == ["geometry"]
    assert [event["back_azimuth_deg"] for event in parse_events(output, "detection")] == [None]


def test_blast_after_gap_is_detected():
    expected, actual = (
        {event["time"][:19] for event in parse_events(replay_case(name), "detection")}
        for name in ("blast.mseed", "blast-after-gap.mseed")
    )
    assert actual == expected != set()


def test_etna_explosion_at_end_of_warm_up_is_detected():
    first, *_ = parse_events(replay_recording("etna_explosion", "*.mseed"), "detection")
    assert first["offset_s"] == pytest.approx(19, abs=1)


def test_park_earthquake_gives_no_geometry_fault():
    output = replay_recording("park_aftershock", "park.mseed", "stations.csv")
    assert "geometry" not in [event["what"] for event in parse_events(output, "fault")]
