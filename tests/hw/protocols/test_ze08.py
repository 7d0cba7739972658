import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vedette_hw.errors import InputError
from vedette_hw.files import read_recording
from vedette_hw.protocols.ze08 import PROTOCOL
from vedette_hw.signal import SignalSpec, counted_chunk, join_chunks
from vedette_hw.source import SourceOptions
from vedette_hw.sources.serial.protocol_detector import ProtocolDetector
from vedette_hw.timing.clock import ClockReading

UPLOAD = bytes.fromhex("FF 17 04 00 00 25 13 88 25")
WITH_FF = bytes.fromhex("FF 17 04 00 00 FF 13 88 4B")
REPLY = bytes.fromhex("FF 86 00 2A 00 00 00 20 30")


def build_frame(body):
    return b"\xff" + bytes.fromhex(body) + bytes([-sum(bytes.fromhex(body)) % 256])


def decode_parts(*parts):
    decoder = PROTOCOL.decoder()
    blocks = [block for part in parts for block in decoder.feed(part)] + decoder.finish()
    return [value for block in blocks for value in block.values[:, 0]], decoder.rejects


def encode_values(values, channels=("hcho",)):
    samples = np.array(values, float).reshape(-1, len(channels))
    return PROTOCOL.encode(counted_chunk(SignalSpec(channels, 1.0), samples))


def test_documented_frames_are_decoded_and_encoded():
    assert decode_parts(UPLOAD + WITH_FF + REPLY) == ([37, 255, 32], 0)
    assert decode_parts(build_frame("17 04 00 00 25 07 D0")) == ([37], 0)  # a WZ-S's full scale
    assert encode_values([37, np.nan, 255]) == UPLOAD + WITH_FF


def test_truncated_first_frame_is_not_rejected():
    assert decode_parts(UPLOAD[3:] + UPLOAD) == ([37], 0)


@pytest.mark.parametrize("index", range(9))
def test_corrupt_or_lost_byte_rejects_one_frame(index):
    changed = WITH_FF[:index] + bytes([WITH_FF[index] ^ 0x10]) + WITH_FF[index + 1 :]
    for corrupt in (changed, WITH_FF[:index] + WITH_FF[index + 1 :]):
        assert decode_parts(UPLOAD + corrupt + UPLOAD) == ([37, 37], 1)


@pytest.mark.parametrize(
    "body", ["04 03 01 00 25 13 88", "17 03 00 00 25 13 88", "86 01 F4 47 00 00 00"]
)
def test_other_gases_and_units_are_rejected(body, caplog):
    values, rejects = decode_parts(build_frame(body) * 10)
    assert (values, rejects > 8) == ([], True)
    assert caplog.text.count("not formaldehyde") == 1


@settings(derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([UPLOAD, WITH_FF, b"\xff"]) | st.binary(max_size=12)), st.data())
def test_rows_are_independent_of_byte_splits(parts, data):
    stream = b"".join(parts)
    offset = data.draw(st.integers(0, len(stream)))
    assert decode_parts(stream[:offset], stream[offset:]) == decode_parts(stream)
    assert decode_parts(*(bytes([byte]) for byte in stream)) == decode_parts(stream)


def test_all_values_round_trip():
    assert decode_parts(encode_values(range(5001))) == (list(range(5001)), 0)


def test_encoder_selects_formaldehyde_channel():
    assert encode_values([1, 37], ("t", "Formaldehyde_ppb")) == UPLOAD
    with pytest.raises(InputError, match="one channel"):
        encode_values([1, 2], ("a", "b"))


def test_protocol_is_detected():
    detector = ProtocolDetector(SourceOptions())
    for second in range(60):
        data = UPLOAD if detector.baud == 9600 else bytes(20)
        if detected := detector.feed_bytes(data, ClockReading(second, second)):
            break
    assert detected.protocol is PROTOCOL


@pytest.mark.parametrize("frame", [UPLOAD, WITH_FF])
def test_capture_is_timed_at_one_hertz(tmp_path, frame):
    (tmp_path / "capture").write_bytes(frame * 5)
    chunk = join_chunks(read_recording(tmp_path / "capture", SourceOptions(protocol="ze08")))
    assert chunk.spec == SignalSpec(("formaldehyde_ppb",), 1.0, "ppb", "gas")
    assert chunk.times_s.tolist() == [0, 1, 2, 3, 4]
