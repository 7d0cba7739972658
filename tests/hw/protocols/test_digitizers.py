import numpy as np
import obspy
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support import get_shared_path
from vedette_hw.protocols import decode_capture, gem, paros
from vedette_hw.signal import Chunk, Gap, SignalSpec, counted_chunk, join_chunks
from vedette_hw.source import SourceOptions
from vedette_hw.sources.network.datacast import Sequencer, parse_datagram


def decode_bytes(tmp_path, protocol, data):
    (tmp_path / "capture").write_bytes(data)
    items = list(decode_capture(tmp_path / "capture", SourceOptions(protocol)))
    gaps = [item for item in items if isinstance(item, Gap)]
    return join_chunks(item for item in items if isinstance(item, Chunk)), gaps


def test_gem_mode_1_skips_status_text(tmp_path):
    chunk, gaps = decode_bytes(tmp_path, "gem", b"Gem 1.0\r\n12\r\n-7\r\nGPS on, 3 sats\r\n0\r\n")
    assert (chunk.samples[:, 0].tolist(), gaps) == ([12, -7, 0], [])
    assert (chunk.spec.rate_hz, chunk.spec.unit) == (100, "counts")


def test_gem_counter_distinguishes_loss_from_wrap_and_noise(tmp_path):
    counters = [65534, 65535, 0, 1, 999, 3, 4, 105, 106]
    chunk, (gap,) = decode_bytes(tmp_path, "gem", b"".join(b"%d,5\r\n" % n for n in counters))
    np.testing.assert_equal(chunk.samples[:, 0], [5, 5, 5, 5, np.nan, 5, 5, 5, 5])
    assert np.allclose(chunk.times_s * 100, [0, 1, 2, 3, 4, 5, 6, 107, 108])
    assert (gap.start_s, gap.end_s) == tuple(chunk.times_s[6:8])


@pytest.mark.parametrize("reading", [b"1013.25", b"101325.0", b"101.325", b"14.69594878"])
def test_paros_converts_any_unit_to_pascals(reading):
    decoder = paros.ParosDecoder()
    (block,) = decoder.feed(b"*0001SN=123456\r\n*0001%b\r\n*00011.01325\r\n" % reading)
    assert block.values.tolist() == [[pytest.approx(101_325, abs=1e-3)]]
    assert decoder.rejects == 2


def test_paros_timestamps_give_rate_across_midnight(tmp_path):
    pascals = np.random.default_rng(0).normal(0, 0.01, (100, 1))
    sent = counted_chunk(SignalSpec(("p",), 20, "Pa"), pascals, 86_398)
    chunk, gaps = decode_bytes(tmp_path, "paros", paros.PROTOCOL.encode(sent))
    assert (chunk.spec.channels, chunk.spec.rate_hz, gaps) == (("pressure",), 20, [])
    assert abs(chunk.samples - 101_325 - pascals).max() < 1e-6


LINES = [b"1,2", b"2,3", b"3,-4", b"9,9", b"10,1", b"7", b"\xff", b"*0001990.5", b"*00011.5", b""]
LINES += [b"*0001V,02/30/24 00:00:01.050,990.5", b"*0001V,02/03/24 00:00:01.050,990.5"]


@pytest.mark.parametrize("protocol", [gem.PROTOCOL, paros.PROTOCOL])
@settings(max_examples=60, deadline=None, derandomize=True)
@given(lines=st.lists(st.sampled_from(LINES), max_size=30), size=st.integers(1, 40))
def test_rows_are_independent_of_byte_splits(protocol, lines, size):
    data = b"\r\n".join(lines)

    def decode_in_parts(size):
        decoder = protocol.decoder()
        blocks = [
            block
            for offset in range(0, len(data), size)
            for block in decoder.feed(data[offset : offset + size])
        ]
        blocks += decoder.finish()
        rows = [row for block in blocks for row in block.values.tolist()]
        return repr(rows), sum(block.lost_rows for block in blocks), decoder.rejects

    assert decode_in_parts(size) == decode_in_parts(10_000)


def test_reordered_real_datagrams_equal_their_miniseed():
    directory = get_shared_path("infrasound/wire_samples")
    lines = (directory / "rshake_udp_packets.txt").read_bytes().splitlines()
    datagrams = [
        datagram
        for datagram in map(parse_datagram, lines)
        if datagram and datagram.channel == "EHZ"
    ]
    datagrams[9], datagrams[10] = datagrams[10], datagrams[9]
    sequencer = Sequencer(None)
    ordered = [released for datagram in datagrams for released in sequencer.add(datagram)]
    (trace,) = obspy.read(directory / "rshake_same_data.mseed").select(channel="EHZ")
    counts = np.concatenate([datagram.counts for datagram in ordered])
    assert (sequencer.rate_hz, len(ordered)) == (100, len(datagrams))
    assert np.array_equal(counts, trace.data[: len(counts)])
