"""A directory of miniSEED with ObsPy, a file at a time. Usage: archive.py DIRECTORY"""

import sys
from pathlib import Path

import obspy
from infrasound import detect_onsets_s

traces = (obspy.read(path, "MSEED")[0] for path in sorted(Path(sys.argv[1]).iterdir()))
print(
    [
        trace.stats.starttime.timestamp + onset_s
        for trace in traces
        for onset_s in detect_onsets_s(trace)
    ]
)
