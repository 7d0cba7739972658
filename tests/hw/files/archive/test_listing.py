import os

import pytest

from fuzz.targets import TARGETS
from vedette_hw.files import read_recording
from vedette_hw.files.archive.discovery import list_labelled_files, list_recording_files
from vedette_hw.files.archive.listing import inspect_file
from vedette_hw.source import SourceOptions

LATIN1_NAME = os.fsdecode(b"\xc4pfel")


@pytest.mark.parametrize(
    "reader",
    ["bosch", "csv", "dotthz", "features", "gem", "mseed", "pen3", "radar", "sac", "thz", "wav"],
)
def test_non_utf8_path_is_listed_and_read(tmp_path, reader):
    path = tmp_path / LATIN1_NAME / LATIN1_NAME
    path.parent.mkdir()
    for file in (path, tmp_path / "ascii"):
        file.write_bytes(TARGETS[f"reader-{reader}"].seeds()[0])
    assert list_recording_files(path.parent) == [path]
    actual, expected = (
        (
            inspect_file(str(file), SourceOptions()).channels,
            next(read_recording(file)).samples.tobytes(),
        )
        for file in (path, tmp_path / "ascii")
    )
    assert actual == expected


@pytest.mark.parametrize("name", [LATIN1_NAME, "Äpfel"], ids=["latin-1", "utf-8"])
def test_class_directory_name_is_decoded(tmp_path, name):
    (tmp_path / name).mkdir()
    (tmp_path / name / "a.csv").touch()
    assert list_labelled_files([tmp_path]) == [("äpfel", tmp_path / name / "a.csv")]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_time_span_of_long_table_is_listed_without_warnings(tmp_path, caplog, encoding):
    rows = "".join(f"{1_700_000_000 + row},{'x' if row == 5 else row}\n" for row in range(40_000))
    (tmp_path / "a.csv").write_text("time,T °C\n" + rows, encoding)
    info = inspect_file(str(tmp_path / "a.csv"), SourceOptions())
    assert (info.start_s, info.last_s) == (1_700_000_000, 1_700_039_999)
    assert ([channel.name for channel in info.channels], info.application) == (["T °C"], None)
    assert not caplog.text
