import errno

import pytest

from releases import make_bundle
from vedette_edge.models import lifecycle
from vedette_edge.models import slot as slot_module
from vedette_edge.models.slot import ModelSlot
from vedette_hw.util.versioned import NewerFormatError


def install_bundle(slot, version):
    def install(state):
        return lifecycle.install_configured(state, slot.save_bundle(make_bundle(version)), "id")

    return slot.apply(install)


def test_only_unreferenced_files_of_the_slot_are_deleted(tmp_path):
    slot = ModelSlot(tmp_path, "sensor")
    slot.directory.mkdir(parents=True)
    user_files = {"backup.bundle", ".notes.part"}
    for name in (*user_files, ".slot.json.12.part", f".{'0' * 64}.bundle.12.part"):
        (slot.directory / name).touch()
    for version in range(5):
        state = install_bundle(slot, version)
    assert [model.title for model in state.models] == ["m@2", "m@3", "m@4"]
    expected = {"slot.json", *user_files, *(f"{model.digest}.bundle" for model in state.models)}
    assert {path.name for path in slot.directory.iterdir()} == expected


def test_buffered_state_lasts_until_the_file_changes(tmp_path, monkeypatch):
    def fail_write(*_):
        raise OSError(errno.EROFS, "Read-only file system")

    slot, other_process = ModelSlot(tmp_path, "sensor"), ModelSlot(tmp_path, "sensor")
    install_bundle(slot, 1)
    install_bundle(slot, 2)
    with monkeypatch.context() as patch:
        patch.setattr(slot_module, "write_durably", fail_write)
        slot.apply_or_buffer(lifecycle.roll_back)
    assert (slot.read_active_title(), other_process.load_active_bundle().title) == ("m@1", "m@2")
    install_bundle(other_process, 3)
    assert slot.read_active_title() == "m@3"


def test_newer_format_is_refused_and_left_unchanged(tmp_path):
    slot, content = ModelSlot(tmp_path, "sensor"), '{"format": 2, "models": "other"}'
    slot.directory.mkdir(parents=True)
    (slot.directory / "slot.json").write_text(content)
    with pytest.raises(NewerFormatError, match="format 2"):
        install_bundle(slot, 1)
    assert (slot.directory / "slot.json").read_text() == content
