import gzip
import lzma
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import get_shared_path
from vedette_hw.errors import InputError
from vedette_hw.files import read_recording, streams
from vedette_hw.signal import Chunk, Gap, SignalSpec, join_chunks
from vedette_hw.source import SourceOptions

ROWS = [(i / 2, 1.25 + i, -1000.5 * i) for i in range(30)]
BODY = "".join(f"{t},{a},{b}\n" for t, a, b in ROWS)
CLEAN = "time_s,a,b\n" + BODY
LINES = CLEAN.splitlines(keepends=True)


def read_path(path, **options):
    items = list(read_recording(path, SourceOptions(**options)))
    chunk = join_chunks(item for item in items if isinstance(item, Chunk))
    assert (np.diff(chunk.times_s) > 0).all()
    return chunk, [item for item in items if isinstance(item, Gap)]


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (tmp_path / "x.csv").write_bytes(text.encode() if isinstance(text, str) else text)
        return read_path(tmp_path / "x.csv", **options)

    return read


def make_timed_table(timestamps, name="time_s"):
    return f"{name},a\n" + "".join(f"{timestamp},{i}\n" for i, timestamp in enumerate(timestamps))


DIALECTS = {
    "plain": CLEAN,
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
    "xz": lzma.compress(CLEAN.encode()),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", "  ").replace("time_s", "Time (s)"),
    "comma and space": CLEAN.replace(",", ", "),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "decimal commas and spaces": CLEAN.replace(",", " ").replace(".", ","),
    "quoted decimal commas": "time_s,a,b\n"
    + "".join(",".join(f'"{v}"'.replace(".", ",") for v in row) + "\n" for row in ROWS),
    "thousands": "time_s,a,b\n" + "".join(f'{t},{a},"{b:,}"\n' for t, a, b in ROWS),
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "windows-1252": ("Gr\xf6\xdfe in \xb0C\n" + CLEAN).encode("cp1252"),
    "title": "Run 7, north field,,\nRate,2\n1,2,3\n\n# a note\n" + CLEAN,
    "commented header": "# " + CLEAN,
    "units row": "time,a,b\ns,ppm,ppm\n" + BODY,
    "empty rows": CLEAN.replace("\n", "\n\n,,\n"),
    "empty columns": CLEAN.replace(",", ",,").replace("\n", ",,\n"),
    "repeated header": "".join(LINES[:9] + LINES[:1] + LINES[9:]),
    "no last line end": CLEAN.rstrip(),
    "text column": "time_s,a,note,b\n" + "".join(f'{t},{a},"x, y 1",{b}\n' for t, a, b in ROWS),
    "line break in a note": "time_s,a,note,b\n"
    + "".join(f'{t},{a},"{chr(10) if t == 3 else ""}x",{b}\n' for t, a, b in ROWS),
    "index": ",time_s,a,b\n" + "".join(f"{i},{line}" for i, line in enumerate(LINES[1:])),
    "milliseconds": "millis,a,b\n" + "".join(f"{t * 1000:.0f},{a},{b}\n" for t, a, b in ROWS),
}


@pytest.mark.parametrize("name", DIALECTS)
def test_every_dialect_gives_same_samples(read, name, caplog):
    chunk, gaps = read(DIALECTS[name])
    assert chunk.spec == SignalSpec(("a", "b"), 2.0)
    assert np.array_equal(np.column_stack([chunk.times_s, chunk.samples]), ROWS)
    assert not gaps
    assert not caplog.text


@pytest.mark.parametrize(
    ("text", "options", "channels", "values"),
    [
        ("1\n-2\n\n3\n", {}, ("ch1",), [[1], [-2], [3]]),
        ("1,2\n3,4\n5,6", {}, ("ch1", "ch2"), [[1, 2], [3, 4], [5, 6]]),
        ("7", {}, ("ch1",), [[7]]),
        ("p\n1,5\n2\n2,25\n", {}, ("p",), [[1.5], [2], [2.25]]),
        ("1,5\n2,25\n", {}, ("ch1", "ch2"), [[1, 5], [2, 25]]),
        ("1 5\n2 25\n", {"channels": ("x", "y")}, ("x", "y"), [[1, 5], [2, 25]]),
        ("T,RH\n20,50\n21,51\n", {}, ("T", "RH"), [[20, 50], [21, 51]]),
        (",0,1\n0,5,6\n1,7,8\n", {}, ("0", "1"), [[5, 6], [7, 8]]),
    ],
)
def test_tables_without_time(read, text, options, channels, values):
    chunk, _ = read(text, rate_hz=4, **options)
    assert (chunk.spec.channels, chunk.samples.tolist()) == (channels, values)
    assert chunk.times_s.tolist() == [i / 4 for i in range(len(values))]


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1), st.integers(0, 17))
def test_numbers_equal_python_floats(tmp_path_factory, values, digits):
    path, cells = tmp_path_factory.mktemp("n") / "x.csv", [f"{v / 2:.{digits}g}" for v in values]
    path.write_text("\n".join(cells) + "\n")
    assert read_path(path, rate_hz=1)[0].samples[:, 0].tolist() == list(map(float, cells))


@pytest.mark.parametrize("cell", ["", "nan", "NA", "#N/A", "ovf", "inf", "1e999"])
def test_missing_value_markers_become_nan(read, cell, caplog):
    chunk, _ = read(CLEAN.replace(",1.25,", f",{cell},"))
    assert np.argwhere(np.isnan(chunk.samples)).tolist() == [[0, 0]]
    assert not caplog.text


@pytest.mark.parametrize("row", [0, 1, 15, 29])
def test_unparsable_cell_is_nan_and_logged(read, row, caplog):
    chunk, _ = read(CLEAN.replace(f",{row + 1}.25,", ",1x5,"))
    assert chunk.spec.channels == ("a", "b")
    assert np.argwhere(np.isnan(chunk.samples)).tolist() == [[row, 0]]
    assert f"1 of 30 rows cannot be read, the first on line {row + 2}" in caplog.text


@pytest.mark.parametrize("end", ["15.0,31.", "15.0,31.25,-300", "15.0,31.25,-3,4\n"])
def test_truncated_last_line_is_dropped(read, end, caplog):
    assert len(read(CLEAN + end)[0]) == 30
    assert "line 32" in caplog.text


def test_corrupt_row_keeps_its_index(read):
    chunk, _ = read("1,2\n3,4\n5\nrebooted\n7,8\n9,9\n", rate_hz=1)
    assert np.array_equal(chunk.samples[:, 0], [1, 3, np.nan, 7, 9], equal_nan=True)


def test_leading_line_noise_is_not_a_header(read, caplog):
    chunk, _ = read(b"\xff\xfe12\n3\n4\n5\n", rate_hz=1)
    assert (chunk.spec.channels, chunk.samples[:, 0].tolist()) == (("ch1",), [3, 4, 5])
    assert "line 1" in caplog.text


def test_excluded_column_of_formatted_numbers_is_logged(read, caplog):
    assert read("time,a,b\n0,1,(5)\n1,2,(6)\n")[0].spec.channels == ("a",)
    assert "column b is left out" in caplog.text


@pytest.mark.parametrize("cell", ["", "#N/A", "#DIV/0!", "#NAME?", "about 1"])
def test_row_without_time_is_logged_and_becomes_gap(read, cell, caplog):
    chunk, gaps = read(CLEAN.replace("\n1.0,", f"\n{cell},"))
    assert (len(chunk), [(gap.start_s, gap.end_s) for gap in gaps]) == (29, [(0.5, 1.5)])
    assert "1 of 30 rows cannot be read, the first on line 4" in caplog.text


def test_sparse_columns_are_classified(read):
    rows = [
        f"{i},{i},{'' if i < 998 else 7},{'door open' if i == 501 else ''}\n" for i in range(999)
    ]
    chunk, _ = read("time,a,late,note\n" + "".join(rows))
    assert chunk.spec.channels == ("a", "late")
    assert chunk.samples[-1].tolist() == [998, 7]


@pytest.mark.parametrize(
    ("rate", "decimals"), [(3, 2), (100, 2), (80, 2), (60, 2), (128, 3), (10, 0), (0.99, 0)]
)
def test_rate_from_rounded_timestamps(read, rate, decimals):
    chunk, gaps = read(make_timed_table(f"{1.7e9 + i / rate:.{decimals}f}" for i in range(3000)))
    assert (chunk.spec.rate_hz, len(chunk), gaps) == (rate, 3000, [])


@pytest.mark.parametrize("seed", range(5))
def test_rate_from_jittered_timestamps(read, seed):
    jitter = np.random.default_rng(seed).uniform(0, 0.06, 2000)
    chunk, gaps = read(make_timed_table(np.delete(np.arange(2000) / 10 + jitter, range(700, 720))))
    assert (chunk.spec.rate_hz, len(gaps)) == (10, 1)


def test_rate_from_burst_timestamps(read):
    chunk, gaps = read(make_timed_table(f"{i // 8 * 0.08 + i % 8 * 1e-5:.6f}" for i in range(2000)))
    assert (chunk.spec.rate_hz, gaps) == (100, [])


@pytest.mark.parametrize("block", [100, 333, 1 << 20])
@pytest.mark.parametrize("rate", [None, 10])
def test_gaps_are_independent_of_block_size(read, monkeypatch, block, rate):
    monkeypatch.setattr(streams, "BLOCK_BYTES", block)
    times = np.r_[0:40, 41:90, 200:260] / 10
    chunk, gaps = read(make_timed_table(times), rate_hz=rate)
    assert np.array_equal(chunk.times_s, times)
    assert [(gap.start_s, gap.end_s) for gap in gaps] == [(3.9, 4.1), (8.9, 20)]


@pytest.mark.parametrize(
    ("name", "form"),
    [
        ("time", "%Y-%m-%dT%H:%M:%SZ"),
        ("time", "%Y-%m-%d %H:%M:%S.%f+00:00"),
        ("when", "%Y/%m/%d %H:%M:%S UTC"),
        ("Date", "%d.%m.%Y %H:%M:%S"),
        ("Date", "%d/%m/%y %H:%M:%S"),
        ("Date", "%m/%d/%Y %I:%M:%S %p"),
        ("Date", "%d-%b-%Y %H:%M:%S"),
        ("Date", '"%B %d, %Y %H:%M:%S"'),
        ("Date", "%a %b %d %H:%M:%S %Y"),
        ("Date", "%Y%m%d%H%M%S"),
        ("Date,Time", "%d/%m/%Y,%H:%M:%S"),
        ("Date,Time", "%d/%m/%Y,%H.%M.%S"),
        ("Time,Date", "%H:%M:%S,%Y-%m-%d"),
    ],
)
def test_date_formats(read, name, form):
    start = datetime(2024, 3, 4, 23, 59, 40, tzinfo=UTC)
    chunk, _ = read(
        make_timed_table((f"{start + timedelta(seconds=i):{form}}" for i in range(40)), name)
    )
    assert chunk.spec == SignalSpec(("a",), 1)
    assert np.array_equal(chunk.times_s, start.timestamp() + np.arange(40))


@pytest.mark.parametrize(
    ("timestamps", "first_s", "rate"),
    [
        (["23:59:58", "23:59:59", "00:00:00"], 86398, 1),
        (["1970-01-01T02:00:00+02:00", "1970-01-01T01:00:01+01:00"], 0, 1),
        ([1700000000000, 1700000000250], 1.7e9, 4),
        ([f"{45000 + i / 86400:.10f}" for i in range(50)], 1678838400, 1),
    ],
)
def test_time_of_day_offset_and_numeric_times(read, timestamps, first_s, rate):
    chunk, gaps = read(make_timed_table(timestamps, "time"))
    assert (chunk.times_s[0], chunk.spec.rate_hz, gaps) == (first_s, rate, [])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (make_timed_table([0, 250, 500], "time"), "seconds or milliseconds"),
        (
            make_timed_table([f"03/04/2024 10:00:0{i}" for i in range(3)], "time"),
            "line 2.*day or the month",
        ),
        (make_timed_table([0, 1, 2, 3, 0, 1]), "line 6: the time goes backwards"),
        (
            make_timed_table([45000 + i / 24 for i in range(5)], "time"),
            "seconds or spreadsheet days",
        ),
        (make_timed_table([5, 5, 5]), "too few different times"),
        (make_timed_table([*range(300), *np.arange(300, 320, 0.1)]), "near line .* rate"),
        ("1\n2\n", "no time column"),
    ],
)
def test_rate_option_resolves_ambiguous_times(read, text, cause):
    with pytest.raises(InputError, match=f"{cause}.*--rate"):
        read(text)
    assert read(text, rate_hz=4)[0].spec.rate_hz == 4


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        ("time,a\n", "no table of numbers"),
        ("time\n1\n2\n", "no column of numbers"),
        (CLEAN.replace("a,b", "a,A"), "two columns named"),
        (CLEAN.replace("a,b", "a"), "2 names"),
        (CLEAN + "time_s,b,a\n" + BODY, "line 32: a second header"),
        (LINES[0] + "".join(LINES[:0:-1]), "line 3: the newest row comes first"),
        (CLEAN + "junk\n" * 10, "10 of 40 rows.*line 32"),
        ("time\ta\n0\t1,234\n1\t2,345\n", "decimals or thousands"),
        (make_timed_table(["noon", "later"], "time"), "'later' cannot be read"),
        (bytes(range(256)) * 9, "no format"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-20], "damaged or cut-off"),
        (lzma.compress(CLEAN.encode())[:40] + bytes(99), "damaged or cut-off"),
        ("1," * (1 << 21), "line of over 1 MB"),
    ],
    ids=lambda value: ascii(value[:24]),
)
def test_invalid_table_error_names_cause(read, text, cause):
    with pytest.raises(InputError, match=f"x.csv.*{cause}"):
        read(text)


def test_directory_and_missing_path_are_rejected(tmp_path):
    with pytest.raises(InputError, match="is a directory"):
        read_path(tmp_path)
    with pytest.raises(InputError, match="does not exist"):
        read_path(tmp_path / "none")


def test_raw_capture_uses_protocol_decoder(read):
    capture = "".join(f"x:{i},y:{-i}\r\n" for i in range(50))
    chunk, _ = read(capture, protocol="lines", rate_hz=5)
    assert (chunk.spec.channels, chunk.samples[-1].tolist()) == (("x", "y"), [49, -49])
    assert read(CLEAN, protocol="infra20")[0].spec.channels == ("a", "b")


@given(st.lists(st.tuples(st.integers(0, 120), st.sampled_from(list('",;\t\n :-/.e#x9\0')))))
def test_corruption_gives_samples_or_input_error(tmp_path_factory, changes):
    path, text = tmp_path_factory.mktemp("damaged") / "x.csv", list("".join(LINES[:9]))
    for index, character in changes:
        text[index] = character
    path.write_text("".join(text))
    try:
        outcome = str(np.isinf(read_path(path)[0].samples).any())
    except InputError as error:
        outcome = str(error)
    assert outcome == "False" or outcome.startswith(str(path))


@pytest.mark.parametrize(
    ("name", "rate", "shape"),
    [("uci_dynamic/test.csv.xz", 2, (10000, 18)), ("beef/TS1.csv", 1 / 60, (2160, 12))],
)
def test_real_recordings(name, rate, shape):
    chunk, gaps = read_path(get_shared_path(f"gas/{name}"))
    assert (chunk.spec.rate_hz, chunk.samples.shape, gaps) == (rate, shape, [])
    assert np.isfinite(chunk.samples).all()


def test_overlong_date_is_rejected(read):
    with pytest.raises(InputError, match="cannot be read"):
        read(make_timed_table([f"{'9' * 40}m 12:00:0{second}" for second in range(3)], "time"))


@pytest.mark.parametrize(
    ("days", "total"),
    [(["2024-03-11", "2024-03-12"], "Total,,276\n"), (["45362", "45363"], "")],
    ids=["a total row", "day numbers"],
)
def test_time_of_day_column_is_combined_with_date_column(read, days, total):
    rows = [f"{day},{hour:02}:00,1.5\n" for day in days for hour in range(6, 24, 2)]
    chunk, [_night] = read("date,time,a\n" + "".join(rows) + total)
    first_s = datetime(2024, 3, 11, 6, tzinfo=UTC).timestamp()
    assert chunk.times_s[[0, 1, 9]].tolist() == [first_s, first_s + 7200, first_s + 86400]


def test_full_width_numbers_are_read(read):
    chunk, _ = read(CLEAN.replace("-1000.5", "\uff0d\uff11000\uff0e5"))
    assert chunk.samples[1, 1] == -1000.5


def test_bad_row_error_names_cell(read):
    rows = [f"{row},{'(3.1)' if row % 3 == 1 else 2}\n" for row in range(40)]
    with pytest.raises(InputError, match=r"line 3, where '\(3.1\)' is no plain number"):
        read("time_s,a\n" + "".join(rows))
