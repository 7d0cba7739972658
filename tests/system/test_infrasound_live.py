"""A real explosion recording, as an INFRA20 on a pseudo-terminal and as a file."""

from datetime import datetime

import numpy as np
import obspy
import pytest

from support import BackgroundCommand, get_shared_path, parse_events, run_cli

# When each arrival peaks, and the span in which its events may start.
ARRIVALS_S = {425: (390, 440), 690: (560, 800), 820: (805, 860)}


def get_peak_offset_s(event):
    peak, onset = (datetime.fromisoformat(event[key][:-1]) for key in ("peak_time", "time"))
    return event["offset_s"] + (peak - onset).total_seconds()


@pytest.mark.parametrize("element", [1, 2, 3, 4])
def test_live_and_file_input_detect_the_same_three_arrivals(tmp_path, element):
    (trace,) = obspy.read(
        get_shared_path(f"infrasound/brp_uttr_explosion/YJ.BRP{element}..EDF.SAC")
    )
    recording, port = tmp_path / "brp.csv", tmp_path / "port"
    np.savetxt(recording, np.rint(trace.data / 4), "%d", header="pressure", comments="")
    options = ("--input", recording, "--rate", 100, "--model", "infrasound")
    replayed = parse_events(run_cli("edge-run", *options).stdout)

    assert {event["kind"] for event in replayed} == {"detection"}
    matched = 0
    for near_s, (first_s, last_s) in ARRIVALS_S.items():
        matches = [event for event in replayed if first_s <= event["offset_s"] <= last_s]
        assert 1 <= len(matches) <= 2
        assert any(abs(get_peak_offset_s(event) - near_s) < 6 for event in matches)
        matched += len(matches)
    assert len(replayed) - matched <= 2  # BRP3 is exposed to wind

    wire = ("--protocol", "infra20", "--rate", 100)
    with BackgroundCommand("edge-sim", recording, *wire, "--speed", 200, "--link", port) as sensor:
        sensor.wait_until(port.exists)
        with BackgroundCommand("edge-run", "--device", port, *wire) as box:
            box.wait_until(lambda: len(box.get_events("detection")) >= len(replayed))
            box.stop()
            live = box.get_events("detection")

    assert [event["label"] for event in live] == [event["label"] for event in replayed]
    for live_event, replayed_event in zip(live, replayed, strict=True):
        assert live_event["offset_s"] == pytest.approx(replayed_event["offset_s"], abs=0.1)
        assert get_peak_offset_s(live_event) == pytest.approx(
            get_peak_offset_s(replayed_event), abs=0.1
        )
        assert live_event["peak_pa"] == pytest.approx(
            replayed_event["peak_counts"] / 1000, rel=1e-3
        )
