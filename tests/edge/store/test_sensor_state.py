import pytest

from vedette_edge.store.datadir import DataDir
from vedette_edge.store.sensor_state import SensorState
from vedette_hw.util.versioned import NewerFormatError


@pytest.fixture
def state(tmp_path):
    state = SensorState(DataDir(tmp_path), "s")
    state.directory.mkdir(parents=True)
    return state


@pytest.mark.parametrize("name", ["calibration", "memory"])
@pytest.mark.parametrize("content", ['{"format":2,"content":{}}', '{"format":2,"gains":[1]}'])
def test_newer_state_is_refused_and_unchanged(state, name, content):
    (path := state.directory / f"{name}.json").write_text(content)
    with pytest.raises(NewerFormatError, match="format 2"):
        getattr(state, f"load_{name}")()
    with pytest.raises(NewerFormatError, match="format 2"):
        getattr(state, f"save_{name}")({"gain": 1})
    assert [*state.directory.iterdir()] == [path]
    assert path.read_text() == content


def test_corrupt_state_files_get_separate_backups(state):
    contents = [b'{"format":1,"cont', b'{"format":1,"content":{"\xff":1}}']
    for content in contents:
        state.calibration_path.write_bytes(content)
        assert state.load_calibration() is None
    backups = {path.name: path.read_bytes() for path in state.directory.iterdir()}
    assert backups == {"calibration.damaged": contents[0], "calibration.1.damaged": contents[1]}
