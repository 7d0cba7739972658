"""Estimate the bytes that an idle box writes in a day, from the kernel's count over five minutes.

The run takes ten minutes. The file system's journal and the clips of detections are not included.
"""

import tempfile
from pathlib import Path

import live_rig as rig
from vedette_hw.util.plugins import load_plugin

# A box saves its input at 300 s and 620 s, and later four times a day. The measurement lies
# between those two saves, and includes one commit of the store.
WARM_UP_S, MEASURED_S = 312, 300
DAY_S = 86_400


def main():
    gas_chunks = load_plugin("simulator", "gas").chunks(0)
    with (
        tempfile.TemporaryDirectory(dir="/var/tmp") as name,  # /tmp may not be on a disk
        rig.start_station(Path(name), "gas", rig.open_sensor(gas_chunks)) as gas,
        rig.start_station(
            Path(name), "infrasound", rig.open_sensor([rig.simulate_pressure(900, {})])
        ) as array,
    ):
        rates = rig.measure_rates(rig.get_written_bytes, [array, gas], WARM_UP_S, MEASURED_S)
    for job, rate in zip(("three channels at 100 Hz", "a 1 Hz gas array"), rates, strict=True):
        print(f"{job}: {rate * DAY_S / 1e6:.0f} MB a day")


if __name__ == "__main__":
    main()
