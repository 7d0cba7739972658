"""Wrong clocks and positions, and the waves that must not be mistaken for them."""

import numpy as np
import pytest

from array_scene import Scene, filter_events, list_faults
from vedette_edge.apps.infrasound.array.geometry import compute_angle_difference_deg

FEET_PER_METRE = 3.2808


@pytest.mark.parametrize("offset_s", [-0.1, 0.06, 0.1, 0.3])
@pytest.mark.parametrize("element", range(4))
@pytest.mark.parametrize(("aperture_m", "bearing_deg"), [(50, 10), (150, 230), (400, 100)])
def test_clock_offset_gives_fault_or_covering_error(aperture_m, bearing_deg, element, offset_s):
    scene = Scene(4, aperture_m, duration_s=90).add_rumble(50, 70, bearing_deg, 0.3)
    scene.samples[:, element] = np.roll(scene.samples[:, element], round(50 * offset_s))
    events = scene.run_pipeline()
    if not {what for what, _ in list_faults(events)} & {"late", "geometry"}:
        assert filter_events("detection", events)
        for event in filter_events("detection", events):
            error_deg = compute_angle_difference_deg(event["back_azimuth_deg"], bearing_deg)
            assert abs(error_deg) < 2 * event["back_azimuth_error_deg"]


def test_shifted_element_stays_faulty_through_weak_waves():
    scene = Scene(4, duration_s=300).add_rumble(50, 70, 65, 0.4).add_rumble(70, 300, 200, 0.03)
    scene.samples[:, 1] = np.roll(scene.samples[:, 1], 25)
    events = scene.run_pipeline()
    assert ("late", "ch2") in list_faults(events)
    assert "late" not in [event["what"] for event in filter_events("recovery", events)]


@pytest.mark.parametrize("element", range(3))
def test_three_elements_with_wrong_clock_give_geometry_fault_and_still_detect(element):
    scene = Scene(3, 80, duration_s=100).add_blast(60, 65)
    scene.samples[:, element] = np.roll(scene.samples[:, element], 25)
    events = scene.run_pipeline()
    assert list_faults(events) == [("geometry", None)]
    (event,) = filter_events("detection", events)
    assert event["back_azimuth_deg"] is None


@pytest.mark.parametrize("scale", [1 / FEET_PER_METRE, FEET_PER_METRE])
@pytest.mark.parametrize("elements", [3, 4, 8])
def test_positions_in_wrong_unit_give_geometry_fault_and_still_detect(elements, scale):
    scene = Scene(elements, duration_s=170).add_blast(60, 65).add_blast(130, 200)
    scene.positions_m *= scale
    events = scene.run_pipeline()
    assert list_faults(events) == [("geometry", None)]
    detections = filter_events("detection", events)
    assert [round(event["offset_s"]) for event in detections] == [60, 130]


def test_geometry_fault_recovers_when_clock_is_corrected():
    scene = Scene(3, 80, duration_s=300).add_blast(60, 65)
    scene.add_rumble(120, 135, 10, 0.4).add_rumble(170, 185, 100, 0.4).add_blast(260, 65)
    scene.samples[: 50 * 100, 0] = np.roll(scene.samples[: 50 * 100, 0], 25)
    events = scene.run_pipeline()
    assert [event["what"] for event in filter_events("recovery", events)] == ["geometry"]
    assert filter_events("detection", events)[-1]["back_azimuth_deg"] == pytest.approx(65, abs=2)


@pytest.mark.parametrize("velocity_m_s", [500, 800, 1150, 3000])
@pytest.mark.parametrize("elements", [3, 4, 8])
def test_steep_arrival_or_earthquake_gives_no_fault(elements, velocity_m_s):
    scene = Scene(elements, duration_s=140).add_rumble(50, 110, 45, 1.0, velocity_m_s=velocity_m_s)
    assert not list_faults(scene.run_pipeline())


@pytest.mark.parametrize("tone_hz", [2.3, 5.1, 8.8, 12.0, 14.7])
@pytest.mark.parametrize("bearing_deg", [20, 130, 250])
def test_loud_tone_burst_gives_no_fault(bearing_deg, tone_hz):
    scene, bearing_rad = Scene(4, duration_s=70), np.radians(bearing_deg)
    leads_s = scene.positions_m @ [np.sin(bearing_rad), np.cos(bearing_rad)] / 340
    ages_s = np.arange(scene.rows)[:, np.newaxis] / 50 - 36.3 + leads_s
    scene.samples += 40 * (ages_s > 0) * (ages_s < 9) * np.sin(2 * np.pi * tone_hz * ages_s)
    assert not list_faults(scene.run_pipeline())
