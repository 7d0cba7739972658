"""Convert a box's recording with ObsPy. Usage: export_signal.py IN.mseed OUT.mseed|OUT.csv."""

import sys
from pathlib import Path

import obspy

(trace,), out = obspy.read(sys.argv[1], "MSEED").merge(), Path(sys.argv[2])
if out.suffix == ".mseed":
    trace.write(out, "MSEED")
else:
    with out.open("w") as file:
        file.write("time,a\n")
        rows = zip(trace.times("timestamp").tolist(), trace.data.tolist(), strict=True)
        file.writelines(f"{time_s},{value}\n" for time_s, value in rows)
