"""Gaps, early onsets, lasting faults and statuses of the infrasound detectors."""

import numpy as np
import pytest

from array_scene import Scene, assert_bearings, filter_events, list_faults
from vedette_edge.apps.infrasound.array.detector import ArrayDetector
from vedette_edge.apps.infrasound.coincidence import CoincidenceDetector
from vedette_edge.apps.infrasound.detection import Detection
from vedette_edge.apps.infrasound.settings import Stages
from vedette_edge.apps.infrasound.status import DetectorStatus
from vedette_hw.signal import Fault, Recovery, counted_chunk


def run_detector(scene, segments_s=None):
    """Return the results for the (start, end) intervals `segments_s`, with gaps between them."""
    spec = scene.create_pipeline().spec
    detector = (
        ArrayDetector(Stages(), spec, {}, has_alarm_rules=False)
        if len(spec.channels) > 2
        else CoincidenceDetector(Stages(), spec)
    )
    signal, results = counted_chunk(spec, scene.samples), []
    for start_s, end_s in segments_s or [(0, scene.rows / scene.rate_hz)]:
        segment = signal[round(start_s * scene.rate_hz) : round(end_s * scene.rate_hz)]
        rows = detector.block_rows or len(segment)
        for start in range(0, len(segment), rows):
            results += detector.push(segment[start : start + rows])
        results += detector.finish()
    return results


def filter_results(result_type, results):
    return [result for result in results if isinstance(result, result_type)]


def get_status_at(results, time_s):
    return [item for item in filter_results(DetectorStatus, results) if item.time_s <= time_s][-1]


@pytest.mark.parametrize("delay_s", [1.5, 10])
@pytest.mark.parametrize("gap_s", [0.1, 20])
@pytest.mark.parametrize("elements", [1, 2, 4])
def test_detection_resumes_at_once_after_short_gap(elements, gap_s, delay_s):
    resume_s = 60 + gap_s
    scene = Scene(elements, duration_s=120).add_blast(resume_s + delay_s, 65)
    scene.samples[3000:] += 500
    results = run_detector(scene, [(0, 60), (resume_s, 120)])
    (detection,) = filter_results(Detection, results)
    assert detection.onset_s == pytest.approx(resume_s + delay_s, abs=0.5)
    assert (detection.direction is not None) == (elements > 2)
    assert get_status_at(results, resume_s + 0.05).no_detection_reason is None


@pytest.mark.parametrize("elements", [1, 4])
def test_steps_and_hum_across_gaps_do_not_trigger(elements):
    scene = Scene(elements, duration_s=300, rate_hz=100)
    times_s = np.arange(scene.rows)[:, np.newaxis] / 100
    scene.samples += 100 * (times_s // 15) + np.sin(2 * np.pi * 29.3 * times_s)
    segments_s = [(start_s + 0.1, start_s + 15) for start_s in range(0, 300, 15)]
    assert not filter_results(Detection | Fault, run_detector(scene, segments_s))


def test_long_gap_discards_background():
    scene = Scene(1, duration_s=400)
    scene.samples[50 * 200 :] *= 20
    results = run_detector(scene, [(0, 60), (300, 400)])
    assert not filter_results(Detection, results)
    assert get_status_at(results, 301).is_warm_up


def test_array_with_segments_shorter_than_its_window_cannot_detect():
    segments_s = [(0, 60), *((start_s, start_s + 3) for start_s in range(61, 90, 4))]
    status = get_status_at(run_detector(Scene(4, duration_s=100), segments_s), 80)
    assert "gaps" in status.no_detection_reason
    assert not status.is_warm_up


@pytest.mark.parametrize("onset_s", [5, 9, 14, 19.5])
@pytest.mark.parametrize(("elements", "aperture_m"), [(1, 1), (3, 120), (5, 120), (8, 1500)])
def test_early_onset_is_detected(elements, aperture_m, onset_s):
    events = Scene(elements, aperture_m, duration_s=70).add_blast(onset_s, 65).run_pipeline()
    (event,) = filter_events("detection", events)
    assert event["offset_s"] == pytest.approx(onset_s, abs=0.6)
    if elements > 1:
        assert_bearings(events, [65], 3)


@pytest.mark.parametrize("value", [7, np.nan])
@pytest.mark.parametrize("elements", [1, 2, 4])
def test_dead_sensor_cannot_detect_until_it_recovers(elements, value):
    scene = Scene(elements, duration_s=220).add_blast(190, 65)
    scene.samples[50 * 60 : 50 * 140] = value
    results = run_detector(scene, [(0, 90), (91, 220)])
    faults, recoveries = filter_results(Fault, results), filter_results(Recovery, results)
    assert [fault.is_lasting for fault in faults] == [True] * elements
    assert [(item.what, item.channel) for item in recoveries] == [
        (fault.what, fault.channel) for fault in faults
    ]
    assert all(147 < recovery.time_s < 155 for recovery in recoveries)
    for time_s in range(66, 140):
        status = get_status_at(results, time_s)
        assert status.no_detection_reason
        assert (status.is_warm_up, len(status.unusable_channels)) == (False, elements)
    assert get_status_at(results, 150).no_detection_reason is None
    assert len(filter_results(Detection, results)) == 1


@pytest.mark.parametrize("elements", [1, 4])
def test_gaps_do_not_renew_power_on_grace_of_dead_sensor(elements):
    scene = Scene(elements, duration_s=100)
    scene.samples[:] = 0
    results = run_detector(scene, [(start_s, start_s + 10) for start_s in range(0, 88, 11)])
    assert len(filter_results(Fault, results)) == elements
    assert all(status.no_detection_reason for status in filter_results(DetectorStatus, results))
    assert not get_status_at(results, 60).is_warm_up


def test_array_with_one_live_element_detects_without_bearing_after_gap():
    scene = Scene(4, duration_s=160).add_blast(122, 65)
    scene.samples[50 * 40 :, :3] = 0
    results = run_detector(scene, [(0, 120), (120.1, 160)])
    (detection,) = filter_results(Detection, results)
    assert (detection.direction, detection.elements) == (None, ("ch4",))
    status = get_status_at(results, 121)
    assert status.no_detection_reason is None
    assert status.no_bearing_reason


@pytest.mark.parametrize(("gain", "what"), [(100, "noisy"), (0.005, "dead")])
@pytest.mark.parametrize("elements", [3, 5])
def test_element_with_extreme_level_is_excluded_until_it_recovers(elements, gain, what):
    scene = Scene(elements, duration_s=330)
    scene.samples[50 * 30 : 50 * 200, 1] *= gain
    noise = scene.samples[:, 1].copy()
    scene.add_blast(150, 65).samples[:, 1] = noise
    events = scene.run_pipeline()
    assert list_faults(events) == [(what, "ch2")]
    assert [event["channel"] for event in filter_events("recovery", events)] == ["ch2"]
    (event,) = filter_events("detection", events)
    assert "ch2" not in event["elements"]


def test_reversed_element_recovers_only_with_next_wave():
    scene = Scene(4, duration_s=300).add_rumble(60, 80, 65, 0.4).add_rumble(220, 250, 65, 0.4)
    scene.samples[: 50 * 120, 1] *= -1
    events = scene.run_pipeline()
    assert list_faults(events) == [("reversed", "ch2")]
    (recovery,) = filter_events("recovery", events)
    assert 220 < recovery["offset_s"] < 250


def test_element_peaks_include_frequencies_above_the_beam():
    scene = Scene(4, duration_s=100, rate_hz=200)
    times_s = np.arange(scene.rows) / 200
    scene.add_blast(60, 65).samples[:, 2] += 5 * np.exp(-(((times_s - 60.3) / 0.01) ** 2))
    (detection,) = filter_results(Detection, run_detector(scene))
    for column, (peak, time_s) in enumerate(detection.element_peaks.values()):
        assert peak == pytest.approx(np.abs(scene.samples[:, column]).max(), rel=0.15)
        assert time_s == pytest.approx(60.2, abs=0.4)
