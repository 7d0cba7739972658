import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from vedette_hw.files import streams


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r", "\r\r\n"])
@pytest.mark.parametrize("block_bytes", range(40, 47))
def test_newlines_are_normalized_at_any_block_boundary(tmp_path, monkeypatch, newline, block_bytes):
    monkeypatch.setattr(streams, "BLOCK_BYTES", block_bytes)
    monkeypatch.setattr(streams, "_MAX_LINE_LENGTH", 20)
    (tmp_path / "a").write_text("".join(f"{row},1{newline}" for row in range(99)), newline="")
    blocks = list(streams.iter_text_blocks(tmp_path / "a"))
    assert "".join(blocks) == (tmp_path / "a").read_text()
    assert all(block.endswith("\n") for block in blocks)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("text", ["µ", "Zeit;T (°C);µg/m³;Größe\n1;2;3;4\n"])
def test_encoding_is_detected(text, encoding):
    assert streams.decode_text(text.encode(encoding)) == text


@given(st.text(st.characters(codec="utf-8", exclude_characters="\r\ufeff")))
@example("t,Ω²,±°\n1,2,3\n")
def test_valid_utf8_is_never_decoded_as_another_encoding(text):
    assert streams.decode_text(text.encode()) == text


@pytest.mark.parametrize("prefix", ["", "x"])
def test_utf8_sequence_may_span_the_end_of_the_detection_sample(prefix):
    text = prefix + "ä,1\n" * 20_000 + "ä" * 9
    assert streams.decode_text(text.encode()) == text
    text = prefix + "ä" * 40_000
    assert streams.decode_text(text.encode()) == text
