import tracemalloc
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vedette_hw.errors import InputError
from vedette_hw.protocols import infra20, lines
from vedette_hw.signal import SignalSpec, counted_chunk

NAN = np.nan
ROWS = [[1, 2.5], [3, -4], [5, 6]]
CSV = b"1,2.5\r\n3,-4\r\n5,6\r\n"


def decode_blocks(protocol, *parts, reopened=False):
    decoder = protocol.PROTOCOL.decoder()
    decoder.resync(reopened)
    blocks = [block for part in parts for block in decoder.feed(part)] + decoder.finish()
    names = [block.names for block in blocks for _ in block.values]
    return names, [row for block in blocks for row in block.values.tolist()], decoder.rejects


@pytest.mark.parametrize(
    ("data", "names"),
    [
        (CSV, None),
        (b"a,b\n" + CSV, ("a", "b")),
        (b'\xef\xbb\xbf"CO (ppm)", "T \xc2\xb0C"\n' + CSV, ("CO (ppm)", "T °C")),
        (b"# a,b\n" + CSV, ("a", "b")),
        (b"a;b\n1;2,5\n3;-4\n5;6\n", ("a", "b")),
        (b"A:\tB:\n1\t2.5\n3\t\t-4\n5\t6\t\n", ("A", "B")),
        (b"a b\r 1  2.5\r3 -4\r5 6 \r", ("a", "b")),
        (b"1,2.5,\n3,-4,\n5,6,\n", None),
        (b'"a","b"\n"1","2.5"\n"3","-4"\n"5","6"\n', ("a", "b")),
        (b"a,air,b\n1,clean air,2.5\n3,CO,-4\n5,CO,6\n", ("a", "b")),
        (b"time,a,b\n12:00:00,1,2.5\n12:00:01,3,-4\n2025-01-01 12:00:02,5,6\n", ("a", "b")),
        (b"a,b,\n1,2.5,\n3,-4,\n5,6,\n", ("a", "b")),
        (b"a:1,b:2.5\na:3,b:-4\nb:6,a:5\n", ("a", "b")),
        (b"Gas 1: 1 Gas 2: 2.5\nGas 1: 3 Gas 2: -4\nGas 1: 5 Gas 2: 6\n", ("Gas 1", "Gas 2")),
        (
            b'{"a":1,"m":{"b":2.5}}\n{"a":3,"id":"x","m":{"b":-4}}\n{"m":{"b":6},"a":5}',
            ("a", "m.b"),
        ),
    ],
)
def test_all_line_formats_give_equal_rows(data, names):
    assert decode_blocks(lines, data) == ([names] * 3, ROWS, 0)


@pytest.mark.parametrize(
    "banner",
    [
        b"Version: 1.2",
        b"42",
        b"3\n2\n1",
        b"Hello, world",
        b"Nose,v1.2",
        b"Acme Nose",
        b"1 2 3",
        b"\xfe\x00",
    ],
)
@pytest.mark.parametrize("header", [b"", b"a,b\n"])
def test_banner_is_neither_header_nor_data(banner, header):
    names = ("a", "b") if header else None
    for data in (banner + b"\n" + header + CSV, header + banner + b"\n" + CSV):
        assert decode_blocks(lines, data) == ([names] * 3, ROWS, banner.count(b"\n") + 1)


def test_banner_is_not_header_of_space_separated_rows():
    assert decode_blocks(lines, b"Sensor ready\n1 2.5\n3 -4\n5 6\n")[:2] == ([None] * 3, ROWS)


@pytest.mark.parametrize("message", [b"Acme Labs, Berlin", b"WARN,battery", b"Error: 5"])
def test_mid_stream_message_keeps_channel_names(message):
    assert decode_blocks(lines, b"a,b\n" + CSV + message + b"\n" + CSV) == (
        [("a", "b")] * 6,
        ROWS * 2,
        1,
    )


def test_repeated_error_line_never_becomes_layout():
    assert decode_blocks(lines, CSV + b"Error: 5\n" * 30) == ([None] * 3, ROWS, 30)


def test_header_after_reopen_renames_channels():
    decoder = lines.LinesDecoder()
    for header, names in [(b"a,b\n", ("a", "b")), (b"c,d\n", ("c", "d"))]:
        decoder.resync(reopened=True)
        assert [block.names for block in decoder.feed(header + CSV)] == [names]


def test_channel_name_may_be_banner_word():
    assert decode_blocks(lines, b"sensor:5\n" * 12) == ([("sensor",)] * 12, [[5]] * 12, 0)
    assert decode_blocks(lines, b"Sensor 1, Sensor 2\n" + CSV)[0] == [("Sensor 1", "Sensor 2")] * 3


def test_countdown_does_not_fix_row_width():
    _, rows, _ = decode_blocks(lines, b"6\n5\n4\n3\n2\n1\n" + CSV * 4)
    assert rows[-12:] == ROWS * 4


@pytest.mark.parametrize(
    "first", [b"2,2,2", b"1,s2,s3", b"b,c", b"or1,sensor2,sensor3", b"lis,a,b"]
)
def test_truncated_first_line_is_dropped(first):
    data = first + b"\n" + b"1,2,3\n" * 3
    assert decode_blocks(lines, data, reopened=True) == ([None] * 3, [[1, 2, 3]] * 3, 1)


def test_header_persists_across_reconnects():
    decoder = lines.LinesDecoder()
    for start in (b"alpha,b\n", b"pha,b\n", b"7,7\n"):
        decoder.resync(reopened=True)
        (block,) = decoder.feed(start + CSV + b"9,")
        assert (block.names, block.values.tolist()) == (("alpha", "b"), ROWS)


def test_missing_values_become_nan_and_corrupt_lines_are_rejected():
    data = b"a,b\n1,nan\novf,2\n-inf,3\n4,\n1_0,2\n1,2,3\n5\n1..2,3\n1e999,6\n"
    _, rows, rejects = decode_blocks(lines, data)
    np.testing.assert_array_equal(rows, [[1, NAN], [NAN, 2], [NAN, 3], [4, NAN], [NAN, 6]])
    assert rejects == 9


@pytest.mark.parametrize(("protocol", "line"), [(lines, b"1\n"), (infra20, b"+01000\n")])
def test_overlong_line_is_one_reject_in_bounded_memory(protocol, line):
    tracemalloc.start()
    result = decode_blocks(protocol, line * 9, *[b"7" * 50_000] * 200, b"\n" + line)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result[1:] == ([[1]] * 10, 1)
    assert peak_bytes < 1_000_000


def test_infra20_signs_and_scale():
    data = b"123\r\n-00123\r\n+00123\r\n 00123\r\n000123\r\n00123\r\n-0012\r\n1234567\r\n"
    assert decode_blocks(infra20, data, reopened=True)[1:] == ([[-0.123]] + [[0.123]] * 4, 3)


@pytest.mark.parametrize("count", [100_000, -100_000, NAN])
def test_infra20_encoder_refuses_out_of_range_value(count):
    with pytest.raises(InputError, match="does not fit"):
        infra20.PROTOCOL.encode(counted_chunk(SignalSpec(("p",), 50), np.array([[count]])))


@given(st.lists(st.floats(allow_infinity=False), min_size=1, max_size=40))
def test_lines_round_trip_is_exact(values):
    chunk = counted_chunk(SignalSpec(("1", "a,b"), 4), np.column_stack([values, values]))
    data = lines.PROTOCOL.greeting(chunk.spec) + lines.PROTOCOL.encode(chunk)
    names, rows, _ = decode_blocks(lines, data, reopened=True)
    assert names[0] == ("time_s", "ch1", "a_b")
    np.testing.assert_array_equal(rows, np.column_stack([chunk.times_s, chunk.samples]))


VALID_LINES = [
    b"1,2",
    b"1,x,2",
    b"1,2,",
    b"1;2",
    b"1 2",
    b"1\t2",
    b"7",
    b"a:1 b:2",
    b'{"a": 1, "b": [2]}',
]
IRREGULAR_LINES = [
    *VALID_LINES,
    b"-00123",
    b"a,b",
    b"c,d",
    b"1,x",
    b"nan,1",
    b" ",
    b"\t",
    b",",
    b"1\t\t2",
    b"\xff",
    b"1, 2",
]


@settings(max_examples=300)
@given(
    st.sampled_from([*VALID_LINES, b"-00123"]),
    st.lists(
        st.none() | st.sampled_from(IRREGULAR_LINES) | st.text("12.,;e-\t na:").map(str.encode)
    ),
    st.sampled_from([b"\n", b"\r\n", b"\r"]),
    st.lists(st.integers(0, 400)),
)
def test_output_is_independent_of_splits_and_fast_path(
    regular_line, other_lines, ending, split_offsets
):
    protocol = infra20 if regular_line == b"-00123" else lines
    data = ending.join(
        [regular_line] * 18 + [regular_line if line is None else line for line in other_lines]
    )
    parts = [data[start:end] for start, end in pairwise([0, *sorted(split_offsets), None])]
    expected = decode_blocks(protocol, data, reopened=True)
    np.testing.assert_equal(decode_blocks(protocol, *parts, reopened=True), expected)
    single_bytes = [bytes([byte]) for byte in data]
    np.testing.assert_equal(decode_blocks(protocol, *single_bytes, reopened=True), expected)


@given(
    st.lists(st.binary(max_size=30) | st.sampled_from([*IRREGULAR_LINES, b"\n", b"{", b"[" * 2000]))
)
def test_arbitrary_bytes_never_raise_or_give_infinity(parts):
    for protocol in (lines, infra20):
        assert not any(np.isinf(row).any() for row in decode_blocks(protocol, *parts)[1])
