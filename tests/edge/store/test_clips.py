import numpy as np
import pytest

from vedette_edge.store.clips import load_clip, save_clip
from vedette_hw.errors import VedetteError
from vedette_hw.signal import SignalSpec, counted_chunk
from vedette_hw.util.versioned import NewerFormatError

SPEC = SignalSpec(("a", "b"), 20.0, "Pa", positions_m=((0.0, 1.0), None))
CLIP = counted_chunk(SPEC, np.array([[1.5, np.nan], [2, 3]]), 1e9)


def test_clip_round_trip(tmp_path):
    save_clip(tmp_path / "x.npz", CLIP)
    loaded = load_clip(tmp_path / "x.npz")
    assert loaded.spec == SPEC
    np.testing.assert_array_equal(loaded.samples, CLIP.samples)
    np.testing.assert_array_equal(loaded.times_s, CLIP.times_s)
    assert load_clip(tmp_path / "missing.npz") is None


def test_newer_clip_is_neither_loaded_nor_overwritten(tmp_path):
    np.savez(path := tmp_path / "x.npz", format=2)
    content = path.read_bytes()
    with pytest.raises(NewerFormatError, match="format 2"):
        load_clip(path)
    with pytest.raises(NewerFormatError, match="format 2"):
        save_clip(path, CLIP)
    assert path.read_bytes() == content


@pytest.mark.parametrize("content", [b"", b"PK\x03\x04", b"not a zip file"])
def test_corrupt_clip_is_reported_and_can_be_replaced(tmp_path, content):
    (path := tmp_path / "x.npz").write_bytes(content)
    with pytest.raises(VedetteError, match="is damaged"):
        load_clip(path)
    save_clip(path, CLIP)
    assert len(load_clip(path)) == 2
