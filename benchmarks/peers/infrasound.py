"""Infrasound with ObsPy. It prints onsets for one file, and bearings for an array's files.

Usage: infrasound.py FILE, or infrasound.py GEOMETRY.csv WINDOW_S FILE...
"""

import csv
import sys
from pathlib import Path

import obspy

LOW_HZ, HIGH_HZ = 1, 5


def detect_onsets_s(trace):
    from obspy.signal.trigger import recursive_sta_lta, trigger_onset

    rate_hz = trace.stats.sampling_rate
    trace.detrend("demean").filter("bandpass", freqmin=0.5, freqmax=8)
    ratios = recursive_sta_lta(trace.data, round(rate_hz), round(60 * rate_hz))
    return [float(on / rate_hz) for on, _ in trigger_onset(ratios, 8, 1.5)]


def estimate_bearings_deg(stream, positions_m, window_s):
    """A coarser grid would be faster, but even less accurate."""
    from obspy.signal.array_analysis import array_processing

    for trace, (east_m, north_m) in zip(stream, positions_m, strict=True):
        trace.stats.coordinates = {"x": east_m / 1000, "y": north_m / 1000, "elevation": 0}
    span, grid = (stream[0].stats.starttime, stream[0].stats.endtime), (-4, 4, -4, 4, 0.05)
    results = array_processing(
        stream, window_s, 0.5, *grid, -1e9, -1e9, LOW_HZ, HIGH_HZ, *span, 0, coordsys="xy"
    )
    return (results[:, 3] % 360).tolist()


if __name__ == "__main__":
    if len(sys.argv) == 2:
        print(detect_onsets_s(obspy.read(sys.argv[1], "MSEED")[0]))
    else:
        _, *rows = csv.reader(Path(sys.argv[1]).read_text().splitlines())
        traces = obspy.Stream([obspy.read(path, "MSEED")[0] for path in sys.argv[3:]])
        print(
            estimate_bearings_deg(
                traces, [(float(x), float(y)) for _, x, y in rows], float(sys.argv[2])
            )
        )
