"""Reading instruments' own files, compared with the usual library for each format."""

import csv
import io
import json
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

import gemlog
import numpy as np
import obspy
from obspy.core import inventory
from pymseed import MS3TraceList
from scipy.io import wavfile

from harness import Row, make_sizes, measure_calls
from reading import compare_readers, make_reader, make_scratch_directory
from vedette_hw.inventory.geometry import read_geometry

RANDOM = np.random.default_rng(12)
RATE_HZ = 100
START = obspy.UTCDateTime(2024, 1, 1)
WAVEFORM_SIZES = make_sizes(12_000, 864_000, "samples")  # two minutes, and up to a day


def generate_counts(size):
    """Red noise, like atmospheric pressure."""
    walk = RANDOM.normal(0, 20, size).cumsum()
    return (walk - np.linspace(0, walk[-1], size) + RANDOM.normal(0, 60, size)).astype(np.int32)


def assert_same_trace(signal, stream):
    assert_same_signal(signal, (stream[0].data[:, None], stream[0].times("timestamp")))


def read_obspy_signal(path, form):
    [trace] = obspy.read(str(path), form)
    return trace.data.astype(float)[:, None], trace.times("timestamp")


def assert_same_signal(signal, answer):
    np.testing.assert_array_equal(signal.samples, answer[0])
    np.testing.assert_allclose(signal.times_s, answer[1], rtol=0, atol=1e-6)


def decode_with_libmseed(*paths):
    """Decode in 1 MB blocks, like our reader."""
    for path in paths:
        with Path(path).open("rb") as file:
            while data := file.read(1 << 20):
                MS3TraceList.from_buffer(data, unpack_data=True).close()


def measure_seismic_formats():
    """obspy.read alone gives no floats and no time for each sample, so it is timed both ways."""
    with make_scratch_directory() as directory:
        for feature, form in (("miniSEED", "MSEED"), ("SAC", "SAC")):
            path = directory / form
            for size in WAVEFORM_SIZES:
                header = {"sampling_rate": RATE_HZ, "starttime": START}
                obspy.Trace(generate_counts(size.count), header).write(str(path), form)
                peers = {"obspy.read": partial(obspy.read, str(path), form)}
                decoder = (
                    ("libmseed", partial(decode_with_libmseed, path)) if form == "MSEED" else None
                )
                yield compare_readers(
                    feature, size, make_reader(path), peers, assert_same_trace, decoder
                )
                peers = {"ObsPy, floats and times": partial(read_obspy_signal, path, form)}
                yield compare_readers(
                    feature, size, make_reader(path), peers, assert_same_signal, decoder
                )


def measure_wav():
    def read_scipy_signal(path):
        rate_hz, samples = wavfile.read(path)
        return samples.astype(float), np.arange(len(samples)) / rate_hz

    with make_scratch_directory() as directory:
        path = directory / "pair.wav"
        for size in WAVEFORM_SIZES:
            wavfile.write(path, RATE_HZ, RANDOM.integers(-999, 999, (size.count, 2), np.int16))
            peers = {"SciPy, floats and times": partial(read_scipy_signal, path)}
            yield compare_readers(
                "WAV, two channels", size, make_reader(path), peers, assert_same_signal
            )


def make_gem_log(size):
    """Compact samples, and every second a decimal sample, a GPS fix and a status line."""
    lines = ["#GemCSV0.91", "#", "#", "#", "#", "S,060", "#Firmware0.951", "C,1,15,20,0,0,0"]
    wave = np.rint(100 * np.sin(np.arange(size) / 25)).astype(int)
    for row, step in enumerate(np.diff(wave, prepend=0).tolist()):
        tick = row * 10 % 8192
        lines.append(f"m{chr(ord('m') + step)}" if row % 100 else f"D{tick},{step}")
        if row % 100 == 50:
            clock = f"{row // 360_000},{row // 6000 % 60},{row // 100 % 60}.0"
            lines.append(f"G,{tick}.00,90.00,2024,1,1,{clock},43.66744,-116.29344")
            lines.append(f"M,{tick},3.75,19.1,1.503,2.109,3,74,1,0,0,48,118")
    return "\n".join(lines) + "\n"


def measure_gem_log():
    def read_gemlog_trace(directory):
        with redirect_stdout(io.StringIO()):
            return gemlog.read_gem(str(directory), [0], "060", "counts", verbose=False)["data"][0]

    def assert_same(signal, trace):  # gemlog interpolates onto whole hundredths of a second
        ours = np.interp(trace.times("timestamp"), signal.times_s, signal.samples[:, 0])
        np.testing.assert_allclose(ours * signal.spec.counts_per_pa[0], trace.data, atol=2)

    with make_scratch_directory() as directory:
        path = directory / "FILE0000.060"
        for size in make_sizes(12_000, 72_000, "samples"):  # a logger's file holds two hours
            path.write_text(make_gem_log(size.count))
            peers = {"gemlog": partial(read_gemlog_trace, directory)}
            yield compare_readers("Gem log", size, make_reader(path), peers, assert_same)


def make_bosch_file(cycles):
    """Eight sensors of ten heater steps, laid out as the kit writes them."""
    step, sensor = np.divmod(np.arange(80 * cycles) % 80, 8)
    ms = 5000 + 135 * np.arange(len(step))
    readings = [RANDOM.normal(mean, mean / 50, len(step)).round(6) for mean in (25, 1e3, 60, 9e4)]
    columns = {"sensor_index": sensor, "sensor_id": 480_004_439 + sensor}
    columns |= {"timestamp_since_poweron": ms, "real_time_clock": 1_725_185_023 + ms // 1000}
    names = ("temperature", "pressure", "relative_humidity", "resistance_gassensor")
    columns |= dict(zip(names, readings, strict=True)) | {"heater_profile_step_index": step}
    columns |= dict.fromkeys(("scanning_enabled", "cycle", "label_tag", "error_code"), 0 * step)
    profile = {"id": "heater_354", "timeBase": 140, "temperatureTimeVectors": [[320, 8]] * 10}
    sensors = [{"sensorIndex": index, "heaterProfile": "heater_354"} for index in range(8)]
    block = list(zip(*(column.tolist() for column in columns.values()), strict=True))
    config = {"heaterProfiles": [profile], "sensorConfigurations": sensors}
    body = {"dataColumns": [{"key": key} for key in columns], "dataBlock": block}
    return json.dumps({"configBody": config, "rawDataBody": body}, indent="\t")


def measure_bosch():
    def read_resistances(path):
        table = np.array(json.loads(path.read_bytes())["rawDataBody"]["dataBlock"])
        return table[:, 7].reshape(-1, 10, 8).swapaxes(1, 2).reshape(-1, 10)

    def assert_same(signal, answer):
        np.testing.assert_array_equal(signal.samples[:, :10], answer)

    with make_scratch_directory() as directory:
        path = directory / "kit.bmerawdata"
        for size in make_sizes(5, 150, "cycles"):
            path.write_text(make_bosch_file(size.count))
            peers = {"json and NumPy": partial(read_resistances, path)}
            yield compare_readers("Bosch .bmerawdata", size, make_reader(path), peers, assert_same)


def measure_pen3():
    def read_numpy_table(path):
        lines = path.read_text().splitlines()
        return np.loadtxt(lines[lines.index("[Data]") + 2 :])[:, :10]

    def assert_same(signal, answer):
        np.testing.assert_array_equal(signal.samples, answer)

    channels = "".join(f"W{number}C\taromatic\t3247419.000\n" for number in range(14))
    method = "".join(f"Setting{number} = 150\n" for number in range(20))
    head = f"[FileInfo]\n[Channels]\n{channels}[Measurement-Method]\nSampleInterval = 1\n{method}"
    head += "[Data]\n; 2016/4/26 15:32:47"
    with make_scratch_directory() as directory:
        path = directory / "fruit.nos"
        for size in make_sizes(60, 300, "rows"):
            table = np.c_[RANDOM.uniform(0.3, 20, (size.count, 14)), [0] * size.count]
            table, form = np.c_[table, range(size.count)], ["%.4f"] * 14 + ["%d"] * 2
            np.savetxt(path, table, form, "\t", "\r\n", head, comments="")
            peers = {"np.loadtxt": partial(read_numpy_table, path)}
            yield compare_readers("PEN3 .nos", size, make_reader(path), peers, assert_same)


def save_stationxml(path, positions):
    response = inventory.Response.from_paz([0j], [-0.1 + 0j], 4e4, input_units="M/S")
    response.instrument_sensitivity.input_units = "PA"
    stations = [
        inventory.Station(f"S{number}", lat, lon, 0, [
            inventory.Channel("BDF", "", lat, lon, 0, 0, start_date=START, response=response)
        ])
        for number, (lat, lon) in enumerate(positions)
    ]  # fmt: skip
    inventory.Inventory([inventory.Network("XX", stations)]).write(str(path), "STATIONXML")


def measure_geometry():
    def read_obspy_positions(path):
        [network] = obspy.read_inventory(str(path), "STATIONXML")
        return [(station[0].latitude, station[0].longitude) for station in network]

    def read_csv_positions(path):
        with path.open() as file:
            return [(float(row["lat"]), float(row["lon"])) for row in csv.DictReader(file)]

    with make_scratch_directory() as directory:
        xml, table = directory / "array.xml", directory / "array.csv"
        for feature, path, peer, read, target in (
            ("StationXML", xml, "ObsPy", read_obspy_positions, None),
            (
                "Geometry table",
                table,
                "csv.DictReader",
                read_csv_positions,
                0,
            ),  # read once, and checked
        ):
            for size in make_sizes(3, 8, "elements"):
                positions = RANDOM.uniform(43, 43.01, (size.count, 2)).round(6).tolist()
                save_stationxml(xml, positions)
                lines = (f"S{number},{lat},{lon}\n" for number, (lat, lon) in enumerate(positions))
                table.write_text("code,lat,lon\n" + "".join(lines))
                ours, theirs = measure_calls(partial(read_geometry, path), partial(read, path))
                assert [entry.element.lat_lon for entry in ours.answer] == theirs.answer
                yield Row(feature, peer, ours, theirs, target, size=size)


def measure_rows():
    for measure in (
        measure_seismic_formats,
        measure_wav,
        measure_gem_log,
        measure_bosch,
        measure_pen3,
        measure_geometry,
    ):
        yield from measure()
