import errno
import json
import os
import shutil
import tracemalloc

import pytest

from support import wait_until
from vedette_hw.errors import InputError
from vedette_hw.signal import Chunk, Fault, Gap
from vedette_hw.source import SourceOptions
from vedette_hw.sources.directory import bookmark
from vedette_hw.sources.directory import source as directory_source
from vedette_hw.sources.directory.bookmark import Bookmark, FileVersion
from vedette_hw.sources.directory.source import DirectorySource


@pytest.fixture(autouse=True)
def short_delays(monkeypatch):
    settings = {"POLL_S": 0.005, "SETTLE_S": 0, "RETRY_DELAY_S": 0.2, "_SCAN_INTERVAL_FACTOR": 0}
    for name, value in settings.items():
        monkeypatch.setattr(directory_source, name, value)


@pytest.fixture
def directory(tmp_path):
    (tmp_path / "in").mkdir()
    return tmp_path / "in"


def open_directory(path):
    return DirectorySource(str(path), SourceOptions(bookmark=path.parent / "bookmark.json"))


def format_csv(value):
    return f"time_s,a\n0,{value}\n1,{value}\n2,{value}\n"


def write_csv(path, value, modified_ns=None):
    path.write_text(format_csv(value))
    if modified_ns is not None:
        os.utime(path, ns=(modified_ns, modified_ns))


def read_next_item(source):
    (item,) = wait_until(source.read)
    return item


def drain_source(source, read_count=40):
    return [item for _ in range(read_count) for item in source.read()]


def read_values(source):
    """Return the first sample of each file that is read. There must be no fault."""
    items = drain_source(source)
    assert not [item for item in items if isinstance(item, Fault)]
    return sorted(item.samples[0, 0] for item in items if isinstance(item, Chunk))


def restart_source(source, directory):
    source.close()
    return open_directory(directory)


def wait_for_later_ctime(path):
    """File times have the granularity of the kernel's tick."""
    probe = path.parent.parent / "probe"
    wait_until(lambda: probe.touch() or probe.stat().st_ctime_ns > path.stat().st_ctime_ns)


def change_mode(path, mode):
    wait_for_later_ctime(path)
    path.chmod(mode)


def write_format_1(directory, changed_ns):
    header = {"format": 1, "folder": str(directory.resolve()), "changed_ns": changed_ns}
    (directory.parent / "bookmark.json").write_text(json.dumps(header))


def create_versions(numbers):
    return (FileVersion(number, 100, f"{number:08}.csv", number, number) for number in numbers)


def test_file_is_not_read_while_open_for_writing(directory):
    source = open_directory(directory)
    write_csv(directory / "b.csv.part", 9)
    with (directory / "a.csv").open("w") as file:
        file.write(format_csv(1))
        file.flush()
        assert drain_source(source, read_count=5) == []
        file.write("3,1\n")
    assert len(read_next_item(source)) == 4
    assert drain_source(source) == []


def test_restart_reads_only_new_files(directory):
    write_csv(directory / "z.csv", 1)
    source = open_directory(directory)
    assert read_values(source) == [1]
    assert source.close() == []
    write_csv(directory / "a.csv", 2)
    assert read_values(open_directory(directory)) == [2]


@pytest.mark.parametrize("restarts", [False, True])
def test_swapped_card_with_older_times_is_read_once(directory, restarts):
    cards = {name: directory.with_name(name) for name in ("old", "new")}
    cards["old"].mkdir()
    write_csv(cards["old"] / "a.csv", 1, modified_ns=10**18)
    wait_for_later_ctime(cards["old"] / "a.csv")
    write_csv(directory / "b.csv", 2)
    source = open_directory(directory)
    assert read_values(source) == [2]
    for removed, inserted, expected in [("new", "old", [1]), ("old", "new", [])]:
        directory.rename(cards[removed])
        cards[inserted].rename(directory)
        source = restart_source(source, directory) if restarts else source
        assert read_values(source) == expected


@pytest.mark.parametrize("restarts", [False, True])
def test_chmod_does_not_repeat_file(directory, restarts):
    write_csv(directory / "a.csv", 1)
    write_csv(directory / "b.csv", 2)
    source = open_directory(directory)
    assert read_values(source) == [1, 2]
    change_mode(directory / "a.csv", 0o400)
    change_mode(directory / "b.csv", 0o400)
    source = restart_source(source, directory) if restarts else source
    assert drain_source(source) == []


def test_other_content_with_equal_name_size_and_time_is_read(directory):
    write_csv(directory / "FILE0001.CSV", 1, modified_ns=0)
    source = open_directory(directory)
    assert read_values(source) == [1]
    wait_for_later_ctime(directory / "FILE0001.CSV")
    write_csv(directory / "FILE0001.CSV", 2, modified_ns=0)
    assert read_values(restart_source(source, directory)) == [2]


def test_format_1_migrates_without_repeating_or_losing_files(directory):
    write_csv(directory / "a.csv", 1)
    write_format_1(directory, (directory / "a.csv").stat().st_ctime_ns)
    wait_for_later_ctime(directory / "a.csv")
    write_csv(directory / "b.csv", 2, modified_ns=0)
    open_directory(directory)  # migrates, and is not closed, as in a power cut
    assert json.loads((directory.parent / "bookmark.json").read_text()) == {"format": 2}
    change_mode(directory / "a.csv", 0o400)
    source = open_directory(directory)
    assert read_values(source) == [2]
    assert drain_source(restart_source(source, directory)) == []


def test_format_1_of_another_directory_skips_nothing(directory):
    write_csv(directory / "a.csv", 1)
    write_format_1(directory.with_name("other"), 2**62)
    assert read_values(open_directory(directory)) == [1]


def test_newer_bookmark_is_refused(directory):
    (directory.parent / "bookmark.json").write_text('{"format": 3}')
    with pytest.raises(InputError, match="newer"):
        open_directory(directory)


def test_partial_record_in_log_loses_no_entry(directory):
    for value in range(3):
        write_csv(directory / f"{value}.csv", value)
        source = open_directory(directory)
        assert read_values(source) == [value]
        source.close()
        with (directory.parent / "bookmark.files").open("ab") as file:
            file.write(b"cut")


def test_bookmark_is_saved_after_disk_recovers(directory, monkeypatch, caplog):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    write_csv(directory / "a.csv", 1)
    write_csv(directory / "b.csv", 2)
    with monkeypatch.context() as patch:
        patch.setattr(bookmark, "write_durably", raise_disk_full)
        source = open_directory(directory)
        assert read_values(source) == [1, 2]
    assert caplog.text.count("No space left") == 1
    assert drain_source(restart_source(source, directory)) == []


def test_name_that_is_not_utf8_is_read_once(tmp_path):
    (directory := tmp_path / os.fsdecode(b"k\xe4rt")).mkdir()
    write_csv(directory / os.fsdecode(b"\xe4.csv"), 1)
    write_csv(directory / os.fsdecode(b"\xf6.csv"), 2)
    source = open_directory(directory)
    assert read_values(source) == [1, 2]
    assert drain_source(restart_source(source, directory)) == []


def test_backlog_beyond_pending_limit_is_read_in_order(directory, monkeypatch):
    monkeypatch.setattr(directory_source, "MAX_PENDING_FILES", 2)
    for value in range(5):
        write_csv(directory / f"{value}.csv", value)
    items = drain_source(open_directory(directory))
    assert [item.samples[0, 0] for item in items if isinstance(item, Chunk)] == [0, 1, 2, 3, 4]


def test_100000_files_need_bounded_memory_and_16_bytes_per_new_file(tmp_path):
    path, log_path = tmp_path / "bookmark.json", tmp_path / "bookmark.files"
    record = Bookmark(path, tmp_path, [])
    for version in create_versions(range(100_000)):
        record.add(version, 7)
    record.save()
    tracemalloc.start()
    record = Bookmark(path, tmp_path, [])
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 25_000_000
    before = log_path.stat()
    record.add(*create_versions([100_000]), 7)
    record.save()
    assert (log_path.stat().st_ino, log_path.stat().st_size) == (before.st_ino, 16 * 100_001)
    assert all(map(record.is_unchanged, create_versions(range(100_001))))


def test_compaction_keeps_present_files_and_newest_absent_ones(directory, monkeypatch):
    monkeypatch.setattr(bookmark, "MAX_ABSENT_FILES", 2)
    monkeypatch.setattr(bookmark, "COMPACTION_SLACK", 1)
    (removed := directory.with_name("removed")).mkdir()
    write_csv(directory / "present.csv", 9)
    source = open_directory(directory)
    assert read_values(source) == [9]
    for value in range(4):
        write_csv(directory / f"{value}.csv", value)
        assert read_values(source) == [value]
        shutil.move(directory / f"{value}.csv", removed)
    assert drain_source(source) == []
    assert (directory.parent / "bookmark.files").stat().st_size == 3 * 16
    for path in removed.iterdir():
        shutil.move(path, directory)
    assert read_values(restart_source(source, directory)) == [0, 1]


def test_file_interrupted_by_card_removal_is_completed_on_return(directory, monkeypatch):
    def read_until_removal(path, options):
        yield next(read_recording(path, options))[:2]
        directory.rename(directory.with_name("removed"))
        raise InputError("Input/output error")

    read_recording = directory_source.read_recording
    write_csv(directory / "a.csv", 1)
    source = open_directory(directory)
    with monkeypatch.context() as patch:
        patch.setattr(directory_source, "read_recording", read_until_removal)
        items = drain_source(source)
    directory.with_name("removed").rename(directory)
    chunks = [item for item in items + drain_source(source) if isinstance(item, Chunk)]
    assert [chunk.times_s.tolist() for chunk in chunks] == [[0, 1], [2]]


def test_corrupt_file_gives_one_fault_and_blocks_no_other(directory):
    source = open_directory(directory)
    (directory / "a.csv").write_bytes(bytes(100))
    write_csv(directory / "b.csv", 1)
    items = {type(item): item for item in (read_next_item(source), read_next_item(source))}
    assert items.keys() == {Chunk, Fault}
    assert "a.csv" in items[Fault].reason
    assert drain_source(source) == []
    assert source.get_health().rejects == 1


def test_removed_directory_gives_fault_then_gap(directory):
    source = open_directory(directory)
    shutil.rmtree(directory)
    assert read_next_item(source).is_outage
    directory.mkdir()
    assert isinstance(read_next_item(source), Gap)


def test_gap_precedes_files_that_were_pending_during_outage(directory):
    write_csv(directory / "a.csv", 1)
    source = open_directory(directory)
    assert source.read() == []  # lists the file
    directory.rename(directory.with_name("removed"))
    assert read_next_item(source).is_outage
    directory.with_name("removed").rename(directory)
    assert [type(item) for item in drain_source(source)] == [Gap, Chunk]


def test_clean_stops_inside_a_file_do_not_count_as_crashes(directory):
    write_csv(directory / "a.csv", 1)
    for _ in range(4):
        source = open_directory(directory)
        assert isinstance(read_next_item(source), Chunk)
        source.close()


def test_file_is_skipped_after_three_crashes(directory, monkeypatch):
    class Crash(BaseException):
        pass

    def read_or_crash(path, options):
        if path.name == "a.csv":
            raise Crash
        return read_recording(path, options)

    read_recording = directory_source.read_recording
    monkeypatch.setattr(directory_source, "read_recording", read_or_crash)
    write_csv(directory / "a.csv", 1)
    for _ in range(3):
        with pytest.raises(Crash):
            read_next_item(open_directory(directory))
    source = open_directory(directory)
    assert "a.csv has crashed the box" in read_next_item(source).reason
    write_csv(directory / "b.csv", 2)
    assert read_next_item(source).samples[0, 0] == 2
