import select
import socket

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support import wait_until
from vedette_hw.errors import InputError
from vedette_hw.signal import Chunk, Fault, Gap
from vedette_hw.sim import thz as simulated
from vedette_hw.source import SourceOptions
from vedette_hw.sources import open_source
from vedette_hw.thz.teraflash import FrameDecoder


def encode_frame(body):
    return b"%06d%b" % (len(body), body)


def simulate_frame(seed, with_reference=True):
    shot = simulated.simulate_shot(np.random.default_rng(seed), None)
    return encode_frame(
        simulated.encode_toptica_csv(shot.sample, shot.reference if with_reference else None)
    )


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.binary(max_size=30), st.integers(0, 30), st.integers(1, 50))
def test_decoder_resynchronizes_after_junk_and_truncated_frame(junk, cut, size):
    bodies = [b"Time/ps, Signal/nA\r\n" + b"%d,2\r\n" % n * 9 for n in range(2)]
    stream = junk + encode_frame(bodies[0])[:cut] + b"".join(map(encode_frame, bodies))
    frames = FrameDecoder()
    packets = [stream[offset : offset + size] for offset in range(0, len(stream), size)]
    assert [body for packet in packets for body in frames.feed(packet)] == bodies


def test_source_drops_repeated_frames_and_reconnects():
    with socket.create_server(("127.0.0.1", 0)) as server:
        source = open_source(f"teraflash://127.0.0.1:{server.getsockname()[1]}", SourceOptions())
        items = []

        def read_until(condition):
            wait_until(lambda: items.extend(source.read()) or condition())

        def serve_frames(frames):
            read_until(lambda: select.select([server], [], [], 0)[0])
            with server.accept()[0] as host:
                for frame in frames:
                    host.sendall(frame)
                    items.extend(source.read())

        serve_frames(
            [simulate_frame(0), simulate_frame(0), simulate_frame(1, with_reference=False)]
        )
        read_until(lambda: source.get_health().state == "unplugged")
        serve_frames([simulate_frame(2)])
        read_until(lambda: source.get_health().samples == 2)
        source.close()
    assert [type(item) for item in items[:5]] == [Chunk, Fault, Fault, Gap, Chunk]
    assert len(items[0].records[0].arrays["reference_y"]) == 1400
    assert "--reference" in items[1].reason


def test_url_requires_host():
    with pytest.raises(InputError, match="teraflash://HOST"):
        open_source("teraflash://", SourceOptions())
