"""Small valid inputs, made by our own encoders and writers where the format has one."""

import gzip
import io
import json
import lzma
import struct
import tempfile
import wave
from dataclasses import replace
from pathlib import Path

import numpy as np

from vedette_hw.files.csv.writer import TableWriter
from vedette_hw.files.waveform.mseed_sidecar import get_sidecar_path
from vedette_hw.files.waveform.mseed_writer import MseedWriter
from vedette_hw.signal import SignalSpec, counted_chunk
from vedette_hw.util.plugins import load_plugin

SPEC = SignalSpec(("XX.A..BDF", "XX.B..BDF"), 20.0, "Pa", positions_m=((0, 0), (30, 40)))
CHUNK = counted_chunk(SPEC, (2 + np.sin(np.arange(48.0))).round(3).reshape(-1, 2), 1.7e9)

TABLES = [
    b"Run 7\r\n\r\nDate;Time;CO (ppm);label\r\n13.03.2024;18:00:00;2,6;air\r\n"
    b"13.03.2024;18:00:01;-200;air\r\n13.03.2024;18:00:02;2,2;gas\r\n",
    b'time,"a",b\n2024-03-01T12:00:00.0Z,1,2\n2024-03-01T12:00:00.5Z,,3\n2024-03-01T12:00:01Z,2,4',
    b"millis\tx\n1000\t1e-3\n1100\t2\n1200\tnan\n1900\t4\n2000\t5\n",
    b"timestamp,x\n3/14/2024 1:02:03 PM,1\n3/14/2024 1:02:04 PM,2\n3/14/2024 1:02:05 PM,2\n",
    b"# note\n1 2 3\n4 5 6\n7 8 9\n",
]
LINES = [
    b"".join(b'{"ms": %d, "a": {"b": [1, null]}}\n' % (100 * row) for row in range(6)),
    b"a:1,b:2.5\r\n" * 6,
    b"millis;x;state\n" + b"".join(b"%d;1,5;ok\n" % (100 * row) for row in range(6)),
]
FEATURES = [b"1;10.0 1:0.5 2:17 3:-2\n2;5 1:1e3 2:4 3:1\n", b"2 1:0.5 3:17\n1 2:1 9:3 # note\n"]
GEM_LOG = b"#GemCSV0.91\nS,060\nC,1,15,20,0,0,0\n" + b"".join(
    b"D%d,-3\nD5\nmn\nk\nG,%d.5,90,2020,12,29,12,0,%.2f,43.0,-116.0\n" % (tick, tick, tick / 1000)
    for tick in range(0, 200, 40)
)
PEN3 = (
    b"[FileInfo]\n[Channels]\nW1C\t1\nW5S\t2\nA\t0\nB\t7\nC\t7\nD\t1\n"
    b"[Measurement-Method]\nSampleInterval = 1\n[Data]\n; 2016/4/6 15:32:07\n"
) + b"".join(b"1.5\t2.0\t0\t0\t0\t0\t0\t%d\n" % count for count in (0, 1, 2, 5, 0, 1))
BOSCH_LABELS = b'{"labelInformation": [{"labelTag": 1001, "labelName": "Coffee"}]}'
DATACAST = b"\n".join(b"{'HDF', %.2f, 1, -2, 3, 4, 5}" % (1.7e9 + n / 20) for n in range(9))
GEOMETRY = [
    b"station,east_m,north_m,pa_per_count\nA,1.5,2,0.001\nB,-3,4,0.002\n",
    b"Our array\r\ncode;lat;lon;sensitivity\r\nXX.A;19,5;-155,8;4e4\r\nXX.B;19,6;-155,9;4e4\r\n",
]
STATIONXML = b'<?xml version="1.0"?><a><Network code="XX">%b</Network></a>' % b"".join(
    b'<Station code="%b"><Channel code="BDF" locationCode="" startDate="2020-01-01T00:00:00Z">'
    b"<Latitude>1</Latitude><Longitude>2</Longitude><Sensor><Description>0.001 Pa/count"
    b"</Description></Sensor><Response><InstrumentSensitivity><Value>1000</Value>"
    b"<InputUnits><Name>Pa</Name></InputUnits><OutputUnits><Name>count</Name></OutputUnits>"
    b"</InstrumentSensitivity></Response></Channel></Station>" % code
    for code in (b"A", b"B")
)
CONFIG = b"""box = "ridge"
quota_mb = 100
geometry = "~/array.csv"
web = {port = 8470}
mqtt = {host = "broker.example.org"}
[[sensors]]
name = "ear"
device = "/dev/ttyUSB0"
rate = 100.0
channels = "a,b"
positions_m = {a = [0, 0], b = [1.5, 2]}
infrasound = {}
[[sensors]]
name = "nose"
gas = {}
"""
CATALOGUES = [
    b"start,end,label\n2024-03-31 12:00:00,12:00:20,blast\n2024-03-31T13:00:00Z,,thunder\n",
    b"Log\ndate;time;duration;class\n31/03/2024;12:00:00;2,5;blast\n01/04/2024;01:00:00;9;gust\n",
    b"offset_s,label\n12.5,blast\n1700000000,thunder\n",
]
MODBUS = b'[modbus.channels]\nco = {register = 2, type = "float32", scale = 0.1}\nt.register = 4\n'


def make_protocol_streams(name):
    protocol = load_plugin("protocol", name)
    chunk = replace(CHUNK, spec=SPEC.of_columns([0]), samples=CHUNK.samples[:, :1])
    encoded = protocol.greeting(chunk.spec) + protocol.encode(chunk)
    return [encoded, *LINES] if name == "lines" else [encoded]


def _write_to_bytes(writer, chunk):
    """Return the file, and the sidecar if it has one."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "signal")
        file = writer(path, chunk.spec)
        file.write(chunk)
        file.close()
        return [
            file_path.read_bytes()
            for file_path in (path, get_sidecar_path(path))
            if file_path.exists()
        ]


def make_tables():
    [encoded] = _write_to_bytes(TableWriter, CHUNK)
    return [encoded, gzip.compress(encoded, mtime=0), lzma.compress(encoded, preset=0), *TABLES]


def make_mseed_and_sidecar():
    return _write_to_bytes(MseedWriter, CHUNK)


def make_mseed_files():
    floats = replace(CHUNK, samples=np.sqrt(CHUNK.samples))
    return [_write_to_bytes(MseedWriter, chunk)[0] for chunk in (CHUNK, floats)]


def make_sac_files():
    floats, integers = np.full(70, -12345.0), np.full(40, -12345)
    floats[[0, 3, 5, 31, 32]] = 0.05, 1000, 0, 19.5, -155.8
    integers[[0, 1, 2, 3, 4, 5, 6, 9, 15, 35]] = 2024, 60, 12, 0, 0, 0, 6, 8, 1, 1
    return [
        struct.pack(f"{order}70f40i192s8f", *floats, *integers, b"A".ljust(192), *range(8))
        for order in "<>"
    ]


def make_wav_files():
    files = [io.BytesIO() for _ in range(4)]
    for width, file in enumerate(files, 1):
        with wave.open(file, "wb") as writer:
            writer.setparams((2, width, 100, 0, "NONE", ""))
            writer.writeframes(bytes(range(48)))
    return [file.getvalue() for file in files]


def make_bosch_file():
    keys = "error_code label_tag heater_profile_step_index sensor_index resistance_gassensor "
    keys += "timestamp_since_poweron real_time_clock temperature pressure relative_humidity"
    rows = [[0, 1001, n % 2, 0, 100, 1000 * n, 1000 + n, 20, 990, 40] for n in range(4)]
    profile = {"id": "a", "timeBase": 100, "temperatureTimeVectors": [[320, 10], [100, 10]]}
    sensor = {"sensorIndex": 0, "heaterProfile": "a"}
    config = {"heaterProfiles": [profile], "sensorConfigurations": [sensor]}
    body = {"dataColumns": [{"key": key} for key in keys.split()], "dataBlock": rows}
    return json.dumps({"configBody": config, "rawDataBody": body}).encode()
