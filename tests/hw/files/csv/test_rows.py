"""`np.loadtxt` batches, compared with the line-by-line parser and with Python's own parsers."""

import warnings
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vedette_hw.errors import InputError
from vedette_hw.files import read_recording
from vedette_hw.files.csv.cells import CellKind, parse_number_table
from vedette_hw.files.csv.columns import Columns
from vedette_hw.files.csv.layout import Layout
from vedette_hw.files.csv.rows import RowParser
from vedette_hw.signal import Chunk, join_chunks
from vedette_hw.source import SourceOptions

NUMBERS = st.sampled_from(["1", "-2.5", "3,5", " 4 ", '"2"', '"1,5"', "1e400", "\t3", "nan"])
CELLS = (
    NUMBERS | st.text('0123456789+-.,eE x#%"', max_size=6) | st.sampled_from(["", "NA", '"a;b"'])
)


@given(
    st.lists(st.floats(allow_infinity=False), min_size=1),
    st.sampled_from("egf"),
    st.integers(0, 18),
)
def test_number_table_equals_python_floats(values, notation, digits):
    cells = [f"{value:.{digits}{notation}}" for value in values]
    expected = np.array([float(cell) for cell in cells])
    expected[np.isinf(expected)] = np.nan
    parsed = parse_number_table("".join(f"{cell}\n" for cell in cells).encode(), 1)
    np.testing.assert_array_equal(parsed[:, 0], expected)


def test_number_table_maps_missing_values_to_nan():
    table = parse_number_table(b"1 null\nNA 2\n", 2)
    np.testing.assert_array_equal(table, [[1, np.nan], [np.nan, 2]])


@pytest.mark.parametrize("data", [b"1 2\n\n3 4\n", b"1 2\n3\n", b"1 x\n", b"1 2 3\n", b" \n"])
def test_number_table_rejects_irregular_lines(data):
    assert parse_number_table(data, 2) is None


@pytest.mark.parametrize("separator", ".,")
@pytest.mark.parametrize("delimiter", ",;\t ")
@given(st.lists(st.tuples(CELLS, NUMBERS, CELLS, NUMBERS | CELLS), min_size=1, max_size=2))
def test_batch_parser_equals_line_parser(delimiter, separator, rows):
    kinds = [CellKind.TIMESTAMP, CellKind.NUMBER, CellKind.TEXT, CellKind.NUMBER]
    layout = Layout(delimiter, None, None, 0, kinds, [[f"1{separator}5"] * 4])
    columns = Columns({1: "a", 3: "b"}, None, "", [0], {})
    parser, reference = (RowParser(Path(), layout, columns) for _ in range(2))
    reference._load_batch = lambda *_: None
    text = "".join(f"{delimiter.join(row)}\n" for row in rows)
    actual, expected = parser.parse_block(text, 1), reference.parse_block(text, 1)
    np.testing.assert_array_equal(actual.line_numbers, expected.line_numbers)
    np.testing.assert_array_equal(actual.values, expected.values)
    assert actual.timestamps == expected.timestamps
    assert parser._bad_row_count == reference._bad_row_count


@pytest.mark.parametrize(
    "time_format",
    [
        "%Y-%m-%dT%H:%M:%S.%fZ",
        "%d.%m.%Y;%H:%M:%S,%f",
        "%m/%d/%Y %I:%M:%S.%f %p",
        '"%b %d %Y %H:%M:%S.%f"',
    ],
)
def test_timestamps_across_hours_days_and_irregular_rows(tmp_path, time_format):
    start = datetime(2024, 2, 28, 11, 30, tzinfo=UTC)
    times = [start + timedelta(seconds=187.25 * row) for row in range(900)]
    lines = [
        f"{time:{time_format}};{row}{';' * (row % 97 == 5)}\n" for row, time in enumerate(times)
    ]
    (tmp_path / "a").write_text("".join(lines))
    [chunk] = read_recording(tmp_path / "a")
    assert chunk.times_s.tolist() == [time.timestamp() for time in times]
    assert chunk.samples[:, 0].tolist() == list(range(900))


@pytest.mark.parametrize("rate_hz", [None, 10])
@pytest.mark.parametrize("name", ["time_s", "hours", "time"])
@pytest.mark.parametrize("outlier", ["1e308", "-1e308"])
@pytest.mark.parametrize("step", [0.1, 1e-310])
def test_extreme_time_is_rejected_without_overflow(tmp_path, rate_hz, name, outlier, step):
    times = [*(row * step for row in range(99)), outlier]
    (tmp_path / "a").write_text(f"{name},x\n" + "".join(f"{time},1\n" for time in times))
    with warnings.catch_warnings(), pytest.raises(InputError):  # noqa: PT012
        warnings.simplefilter("error")
        items = read_recording(tmp_path / "a", SourceOptions(rate_hz=rate_hz))
        join_chunks(item for item in items if isinstance(item, Chunk))
