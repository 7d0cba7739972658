"""Feature tables, labels, PEN3 and Bosch files, and the conventions of gas loggers."""

import csv
import json
import lzma
import tarfile
from datetime import datetime, timedelta

import numpy as np
import pytest

from support import get_shared_path
from vedette_hw.errors import InputError
from vedette_hw.files import read_labels, read_recording, streams, text_columns
from vedette_hw.files.gas import pen3
from vedette_hw.signal import Chunk, Gap, join_chunks
from vedette_hw.source import SourceOptions


@pytest.fixture
def save(tmp_path):
    def save(text, name="file"):
        data = text.encode()
        (tmp_path / name).write_bytes(lzma.compress(data) if name.endswith(".xz") else data)
        return tmp_path / name

    return save


def read_signal(path, **options):
    items = read_recording(path, SourceOptions(**options))
    return join_chunks(item for item in items if isinstance(item, Chunk))


def test_feature_table_with_concentrations(save):
    path = save("1;10.5 1:0.5 2:-3\n6;20 1:1e3 2:4 \r\n", "batch.xz")
    chunk = read_signal(path)
    assert chunk.spec.channels == ("class", "ppm", "f1", "f2")
    assert (chunk.spec.independent_rows, chunk.times_s.tolist()) == (True, [0, 1])
    assert chunk.samples.tolist() == [[1, 10.5, 0.5, -3], [6, 20, 1000, 4]]
    assert read_labels(path, "Class") == ["1", "6"]


def test_omitted_libsvm_features_are_zero(save):
    chunk = read_signal(save("# made today\n+1 1:5 2:6\n\n-1 3:7 # odd\n"))
    assert chunk.spec.channels == ("class", "f1", "f2", "f3")
    assert chunk.samples.tolist() == [[1, 5, 6, 0], [-1, 0, 0, 7]]


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ("1 1:1", "line 7: the row is cut off"),
        ("1 2:1 1:1", "line 7: the row cannot"),
        ("1 1:1 2:x", "line 7: the row cannot"),
        ("1 1:1 99999999:1", "at most 4096"),
    ],
)
def test_corrupt_feature_table_is_rejected(save, last, message):
    with pytest.raises(InputError, match=message):
        read_signal(save("1 1:1 2:2\n" * 6 + last))


def test_uci_drift_dataset():
    chunk = read_signal(get_shared_path("gas/uci_drift/batch1.dat.xz"))
    assert chunk.samples.shape == (445, 130)
    assert chunk.samples[0, :4].tolist() == [1, 10, 15596.1621, 1.868245]


def test_independent_rows_need_no_time_column(save):
    path = save("a,b,fruit\n1,2,pear\n3,4,fig\n")
    chunk = read_signal(path, independent_rows=True)
    assert (chunk.spec.independent_rows, chunk.times_s.tolist()) == (True, [0, 1])
    assert read_labels(path, "fruit") == ["pear", "fig"]
    with pytest.raises(InputError, match="--rate"):
        read_signal(path)


@pytest.mark.parametrize("block", [150, 1 << 20])
def test_labels_stay_aligned_with_rows(save, monkeypatch, block):
    monkeypatch.setattr(streams, "BLOCK_BYTES", block)
    lines = [f"{n},{n},n{n}" for n in range(100)]
    lines[50:50] = ["", "time_s,a,label", "# a note", "x,1,bad", ",1,untimed"]
    path = save("\n".join(["My title", "time_s,a,label", *lines, '100,100,"a, b"', "101,101,\n"]))
    assert text_columns(path) == ["label"]
    assert read_labels(path, "LABEL") == [*(f"n{n}" for n in range(100)), "a, b", None]
    assert read_signal(path).samples[:, 0].tolist() == list(range(102))
    with pytest.raises(InputError, match=r"no column 'b'.*label, a"):
        read_labels(path, "b")


def test_label_column_may_start_empty(save):
    path = save("time_s,a,label\n" + "".join(f"{n},1,{'tea' * (n > 5500)}\n" for n in range(7000)))
    assert read_signal(path).spec.channels == ("a",)
    assert read_labels(path, "label") == [None] * 5501 + ["tea"] * 1499


@pytest.mark.parametrize(
    ("values", "missing"),
    [
        ([*range(-2, 20), -200, -200, -200], 3),
        ([*range(20), -9999, -9999, -9999], 3),
        ([1, 2, 4294967295], 1),
        ([*range(-200, 20), -200, -200], 0),  # clipped
        ([0, -200] * 10, 0),  # a set-point
        ([*range(20), -200], 0),  # a spike
    ],
)
def test_sentinel_values_become_nan(save, values, missing):
    chunk = read_signal(save("a\n" + "".join(f"{value}\n" for value in values)), rate_hz=1)
    assert np.isnan(chunk.samples).sum() == missing


def test_unitless_timestamp_is_milliseconds_only_if_seconds_are_unlikely(save):
    def save_table(step):
        return save("timestamp,a\n" + "".join(f"{12024236 + n * step},1\n" for n in range(8)))

    assert [read_signal(save_table(step)).spec.rate_hz for step in (100, 250, 1000)] == [10, 4, 1]
    for step in (10, 60, 300):
        with pytest.raises(InputError, match="may be seconds"):
            read_signal(save_table(step))


@pytest.mark.parametrize(
    ("separator", "precision", "zone"),
    [("T", "microseconds", "+00:00"), (" ", "milliseconds", "-05:30"), (",", "seconds", "+01:00")],
)
def test_iso_rows_agree_with_datetime(save, separator, precision, zone):
    start = datetime.fromisoformat(f"2024-02-28T23:59:58.250{zone}")
    timestamps = [
        (start + timedelta(seconds=987 * n)).isoformat(separator, precision) for n in range(99)
    ]
    chunk = read_signal(
        save("".join(f"{timestamp},{n},-1.5\n" for n, timestamp in enumerate(timestamps)))
    )
    assert chunk.times_s.tolist() == [
        datetime.fromisoformat(timestamp).timestamp() for timestamp in timestamps
    ]
    assert chunk.samples.tolist() == [[n, -1.5] for n in range(99)]


def test_public_gas_tables(tmp_path):
    [air] = (read_signal(path) for path in get_shared_path("gas/uci_air_quality").glob("*.csv*"))
    assert (air.samples.shape, np.nanmin(air.samples)) == ((9357, 13), -1.9)
    beef = get_shared_path("gas/beef/TS1.csv")
    assert (read_signal(beef).spec.rate_hz, read_labels(beef, "class")[0]) == (1 / 60, "excellent")
    with tarfile.open(get_shared_path("gas/ai_nose/ai_nose.tar.xz")) as archive:
        clip = next(member for member in archive if member.name.endswith(".csv"))
        (tmp_path / "clip").write_bytes(archive.extractfile(clip).read())
    assert read_signal(tmp_path / "clip").spec.rate_hz == 4


NOS_HEAD = """[FileInfo]
Channels = 6

[Channels]
W1C\taromatic\t1.0
W5S\tbroad\t2.0
Dilution\t(Factor)\t0
ChamberFlow\t[ml/min]\t7
DilutionFlow\t[ml/min]\t7
Autosampler\t[]\t1

[Measurement-Method]
SampleInterval = 1

[Data]
; 2016/4/6 15:32:07
"""
NOS_START_S = 1459956727


def make_nos_rows(*counters):
    return "".join(f"{n}.5\t2.0\t0\t0\t0\t0\t{int(n == 0)}\t{n}\n" for n in counters)


@pytest.mark.parametrize("change", [("", ""), ("\n", "\r\n"), ("\n", "\r"), (".", ",")])
def test_pen3(save, change):
    chunk = read_signal(save((NOS_HEAD + make_nos_rows(0, 1)).replace(*change)))
    assert (chunk.spec.channels, chunk.spec.application) == (("W1C", "W5S"), None)
    assert chunk.samples.tolist() == [[0.5, 2], [1.5, 2]]
    assert chunk.times_s.tolist() == [NOS_START_S, NOS_START_S + 1]


@pytest.mark.parametrize(
    ("separator", "start_s"), [("\n", 3), ("\n; 2016/4/6 15:42:07\n", 600), (NOS_HEAD, 3)]
)
def test_pen3_measurements_are_separated_by_gaps(save, separator, start_s):
    path = save(NOS_HEAD + make_nos_rows(0, 1) + separator + make_nos_rows(0, 1, 2))
    first, gap, second = read_recording(path)
    assert (len(first), len(second)) == (2, 3)
    assert (gap.start_s, gap.end_s) == (NOS_START_S + 1, NOS_START_S + start_s)
    assert read_labels(path, "measurement") == list("11222")


def test_corrupt_pen3_files(save, caplog, monkeypatch):
    assert isinstance(list(read_recording(save(NOS_HEAD + make_nos_rows(0, 1, 5))))[1], Gap)
    assert len(read_signal(save(NOS_HEAD + make_nos_rows(0, 1, 2)[:-9]))) == 2
    assert "cut off" in caplog.text
    with pytest.raises(InputError, match="line 17"):
        read_signal(save(NOS_HEAD + "1\t2\n" + make_nos_rows(1)))
    with pytest.raises(InputError, match=r"no \[Data\]"):
        read_signal(save(NOS_HEAD[:60]))
    monkeypatch.setattr(pen3, "_MAX_MEGABYTES", 1)
    with pytest.raises(InputError, match="over 1 MB"):
        read_signal(save(NOS_HEAD + "\n" * (2 << 20), "large.xz"))


def test_every_public_pen3_file():
    directory = get_shared_path("gas/pen3_fruit")
    entries = list(csv.DictReader((directory / "index.csv").read_text().splitlines()))
    assert len(entries) == 164
    for entry in entries:
        [chunk] = read_recording(directory / entry["file"])
        assert chunk.samples.shape == (int(entry["rows"]), 10)


BOSCH_KEYS = "error_code label_tag heater_profile_step_index sensor_index resistance_gassensor"
BOSCH_KEYS += " timestamp_since_poweron real_time_clock temperature pressure relative_humidity"


def make_bosch_rows():
    """Three cycles of three sensors. A resistance encodes its cycle, sensor and step."""
    return [
        [0, tag, step, sensor, 100 * cycle + 10 * sensor + step, ms, 1000 + ms // 1000, 20, 990, 40]
        for cycle, tag in enumerate([0, 1001, 2], 1)
        for step in range(2)
        for sensor in range(3)
        for ms in [2000 * cycle + 1000 * step]
    ]


def encode_bosch_file(rows):
    vectors = [[320, 10], [100, 10]]
    config = {
        "heaterProfiles": [
            {"id": n, "timeBase": 100, "temperatureTimeVectors": vectors} for n in "ab"
        ],
        "sensorConfigurations": [
            {"sensorIndex": i, "heaterProfile": n} for i, n in enumerate("aab")
        ],
    }
    body = {"dataColumns": [{"key": key} for key in BOSCH_KEYS.split()], "dataBlock": rows}
    return json.dumps({"configHeader": {}, "configBody": config, "rawDataBody": body})


def test_bosch_row_is_one_cycle_of_one_sensor(save, caplog):
    path = save(encode_bosch_file(make_bosch_rows()), "run.bmerawdata.xz")
    chunk = read_signal(path)
    assert chunk.spec.channels == ("a_step0", "a_step1", "temperature", "humidity", "pressure")
    assert chunk.samples[:2].tolist() == [[100, 101, 20, 40, 990], [110, 111, 20, 40, 990]]
    assert chunk.times_s == pytest.approx([1003, 1003.001, 1005, 1005.001, 1007, 1007.001], 1e-9)
    assert "sensor2" in caplog.text
    assert read_labels(path, "sensor") == ["sensor0", "sensor1"] * 3
    names = {"labelInformation": [{"labelTag": 1001, "labelName": "Coffee"}]}
    save(json.dumps(names), "run.bmelabelinfo")
    assert read_labels(path, "label") == [None, None, "Coffee", "Coffee", "2", "2"]


def test_channels_option_selects_bosch_sensors(save):
    path = save(encode_bosch_file(make_bosch_rows()))
    chunk = read_signal(path, channels=("sensor2",))
    assert (chunk.spec.channels[0], chunk.samples[:, 0].tolist()) == ("b_step0", [120, 220, 320])
    with pytest.raises(InputError, match="no sensor5"):
        read_signal(path, channels=("sensor5",))


def test_invalid_bosch_cycles_are_dropped(save):
    rows = make_bosch_rows()
    rows[1][0] = 1  # an error code
    rows[10][1] = 3  # the label changes within a cycle
    del rows[12], rows[9]  # the end of one cycle and the start of the next must not be joined
    path = save(encode_bosch_file(rows))
    assert read_signal(path).samples[:, 0].tolist() == [100, 210, 310]
    assert read_labels(path, "label") == [None, None, "2"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        (encode_bosch_file([]), "no whole heater cycle"),
        (encode_bosch_file(make_bosch_rows())[:-40], "truncated"),
        (encode_bosch_file([[1, 2]]), "not have 10 values"),
        (encode_bosch_file([]).replace("label_tag", "tag"), "no column label_tag"),
    ],
    ids=["empty", "no rows", "cut", "short row", "no tags"],
)
def test_corrupt_bosch_files_are_rejected(save, text, message):
    with pytest.raises(InputError, match=message):
        read_signal(save(text))


def test_every_public_bosch_file():
    paths = list(get_shared_path("gas/bme688").rglob("*.bmerawdata*"))
    usable = [path for path in paths if path.stat().st_size > 20_000]
    assert (len(paths), len(usable)) == (17, 15)
    for path in usable:
        chunk = read_signal(path)
        assert chunk.samples.shape == (len(read_labels(path, "label")), 13)
        assert (np.diff(chunk.times_s) > 0).all()
        assert (chunk.samples > 0).all()


def test_label_whitespace_is_normalized(save):
    path = save("time_s,a,label\n0,1,clean air\n1,1,clean\xa0air\n2,1,clean  air\0\n")
    assert read_labels(path, "label") == ["clean air"] * 3


def test_corrupt_first_feature_row_is_not_a_title(save):
    with pytest.raises(InputError, match="line 1"):
        read_signal(save("about 2 1:0.5 2:3\n2 1:0.5 2:4\n"))
