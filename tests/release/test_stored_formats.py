"""Everything that a release stored opens whole. The README describes the fixtures."""

import hashlib
import http.server
import json
import shutil
import tarfile
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from support import BackgroundCommand, parse_events, run_cli
from vedette_edge.bundle import load_bundle
from vedette_edge.deploy import layout
from vedette_edge.store.clips import load_clip
from vedette_edge.store.datadir import DataDir
from vedette_edge.store.owned_files import FileScanner
from vedette_hw.files import read_recording

APPLICATIONS = ("infrasound", "gas", "thz", "radar")
WEBHOOK_ADDRESS = ("127.0.0.1", 18473)  # a stored cursor belongs to one URL
CONCENTRATION_TOLERANCE_MG_M3 = 0.005  # CPUs differ by an int8 step

for_all_applications = pytest.mark.parametrize("application", APPLICATIONS)


@pytest.fixture(
    autouse=True, params=sorted(Path(__file__).parent.glob("*.tar.xz")), ids=lambda path: path.name
)
def extracted_release(request, tmp_path, monkeypatch):
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path)
    monkeypatch.chdir(tmp_path)
    yield
    assert [*tmp_path.rglob("*.damaged"), *tmp_path.rglob("*corrupt*")] == []


def read_json(path):
    return json.loads(Path(path).read_text())


def read_expected(application):
    return read_json(f"expected/{application}.json")


def run_ctl(application, *arguments):
    return run_cli("edge-ctl", *arguments, "--config", f"{application}.toml").stdout


def get_active_model(application):
    return json.loads(run_ctl(application, "status"))["model"]


def read_csv_files(directory):
    return {path.name: path.read_text() for path in Path(directory).glob("*.csv")}


def list_key_paths(value, prefix=()):
    items = value.items() if isinstance(value, dict) else ()
    return {prefix}.union(*(list_key_paths(item, (*prefix, key)) for key, item in items))


def list_model_results(events):
    return [(event["kind"], event["model"], event.get("label")) for event in events]


def get_concentrations(events):
    """Map offsets to values. A reading that is over range has none."""
    readings = [event for event in events if event["kind"] == "reading"]
    values = {event["offset_s"]: event["values"]["formaldehyde_mg_m3"] for event in readings}
    return {offset_s: value for offset_s, value in values.items() if value is not None}


def count_equal_concentrations(events, expected_events):
    values, expected = get_concentrations(events), get_concentrations(expected_events)
    return sum(
        abs(value - expected[offset_s]) <= CONCENTRATION_TOLERANCE_MG_M3
        for offset_s, value in values.items()
        if offset_s in expected
    )


@contextmanager
def receive_webhooks():
    events = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            events.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    with http.server.HTTPServer(WEBHOOK_ADDRESS, Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            yield events
        finally:
            server.shutdown()


@for_all_applications
def test_bundle_gives_its_known_answers(application):
    bundle = load_bundle(f"bundles/{application}.bundle")
    assert bundle.title == read_expected(application)["replayed_without_state"][-1]["model"]


@for_all_applications
def test_events_and_labels_are_listed_unchanged(application):
    events = parse_events(run_ctl(application, "events"))
    assert events == read_expected(application)["events"]
    assert sum("user_label" in event for event in events) == 1


@for_all_applications
def test_clips_and_last_input_are_unchanged(application):
    clips = read_expected(application)["clips"]
    assert len(clips) >= 2
    for name, expected in clips.items():
        clip = load_clip(Path("data", application, name))
        arrays = [record.arrays[key] for record in clip.records for key in sorted(record.arrays)]
        content = b"".join(array.tobytes() for array in [clip.times_s, clip.samples, *arrays])
        assert expected == {
            "channels": list(clip.spec.channels),
            "rate_hz": clip.spec.rate_hz,
            "sha256": hashlib.sha256(content).hexdigest(),
            "facts": [record.facts for record in clip.records],
        }


@pytest.mark.parametrize(
    ("application", "kind"), [("infrasound", "raw"), ("gas", "raw"), ("gas", "set")]
)
def test_recordings_and_marks_export_unchanged(application, kind):
    run_ctl(application, "export", kind, "--out", "exported")
    assert read_csv_files("exported") == read_csv_files(f"expected/{application}-{kind}") != {}


def test_infrasound_label_and_mark_export_as_classes():
    run_ctl("infrasound", "export", "set", "--out", "exported")
    assert sorted(path.parent.name for path in Path("exported").glob("*/*.mseed")) == [
        "air",
        "checked",
    ]


@for_all_applications
def test_quota_counts_stored_clips_and_recordings(application):
    data = DataDir(Path("data", application))
    total_bytes = FileScanner(data).scan_files().total_bytes
    paths = [*data.clips.iterdir(), *data.recordings.glob("*/*")]
    size_bytes = sum(path.stat().st_size for path in paths)
    for path in paths:
        path.unlink()
    assert total_bytes - FileScanner(data).scan_files().total_bytes >= size_bytes


@for_all_applications
def test_replay_uses_installed_update_slow_state_and_calibration(application):
    expected, data = read_expected(application), Path("data", application)
    memory_keys = list_key_paths(read_json(data / "sensors/sensor/memory.json"))
    result = run_cli("edge-run", "--input", expected["input"], "--data-dir", data)
    events = parse_events(result.stdout)
    assert memory_keys <= list_key_paths(read_json(data / "sensors/sensor/memory.json"))
    if application != "gas":
        assert list_model_results(events) == list_model_results(expected["replayed"])
        return
    # Warm-up and over-range rules have changed since 0.1.0, but the calibrated values have not.
    assert {event["model"] for event in events} == {expected["model"]}
    value_count = len(get_concentrations(events))
    assert value_count > 0.9 * len(get_concentrations(expected["replayed"]))
    assert count_equal_concentrations(events, expected["replayed"]) == value_count
    assert count_equal_concentrations(events, expected["replayed_without_state"]) < value_count / 2


@for_all_applications
def test_installed_update_can_be_rolled_back(application):
    assert get_active_model(application) == read_expected(application)["model"]
    run_ctl(application, "rollback")
    assert get_active_model(application).startswith(f"{application}@")


@for_all_applications
def test_webhook_resumes_at_its_cursor(application):
    Path("empty").mkdir()
    expected_ids = read_expected(application)["undelivered"]
    arguments = ("--config", f"{application}.toml", "--device", "empty")
    with receive_webhooks() as events, BackgroundCommand("edge-run", *arguments) as box:
        box.wait_until(lambda: len(events) >= len(expected_ids))
        box.stop()
    assert [event["id"] for event in events] == expected_ids


@pytest.mark.parametrize(("application", "kind"), [("thz", "identification"), ("radar", "clutter")])
def test_bookmark_keeps_files_from_being_read_again(application, kind):
    directory = Path("watched", application).absolute()
    (old_file,) = directory.iterdir()
    # An archive preserves neither the absolute path nor the change time.
    bookmark_path = Path("data", application, "sensors/sensor/bookmark.json")
    location = {"folder": str(directory), "changed_ns": old_file.stat().st_ctime_ns}
    bookmark_path.write_text(json.dumps(read_json(bookmark_path) | location))
    time.sleep(0.05)  # the resolution of file times
    new_file = shutil.copyfile(old_file, old_file.with_stem("z"))
    with BackgroundCommand("edge-run", "--config", f"{application}.toml") as box:
        box.wait_until(lambda: box.get_events(kind))
        box.stop()
    assert [Path(event["input"]).name for event in box.get_events(kind)] == [new_file.name]


def test_repository_serves_new_box():
    arguments = ("--from", "repo", "--root", "repo/metadata/1.root.json", "--data-dir", "new")
    run_ctl("gas", "update", *arguments)
    assert json.loads(run_ctl("gas", "status", "--data-dir", "new"))["model"] == "m@2"


def test_repository_accepts_release_that_old_box_installs():
    run_cli("edge-fleet", "rotate", "repo", "--keys", "keys")
    run_cli(
        "edge-fleet", "publish", "repo", "bundles/thz.bundle", "--keys", "keys", "--channel", "thz"
    )
    run_ctl("thz", "update", "--from", "repo")
    assert get_active_model("thz").startswith("thz@")


def test_service_record_is_read():
    path = layout.prefix_root(layout.get_system_root(), layout.RECORD)
    path.parent.mkdir(parents=True)
    shutil.copy("service.json", path)
    record = layout.read_service_record()
    assert (record.config, record.data_dir) == ("/srv/fixture/box.toml", "/srv/fixture/data/gas")


def test_channel_name_stored_from_windows_1252_table_still_matches():
    Path("log.csv").write_text("time,W1C,Temp °C\n0,1,20\n1,2,21\n2,3,22\n", encoding="cp1252")
    (chunk,) = read_recording(Path("log.csv"))
    assert chunk.spec.column("Temp \N{REPLACEMENT CHARACTER}C") == chunk.spec.column("temp °C") == 1
