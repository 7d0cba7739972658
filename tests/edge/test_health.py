import json

import pytest

from vedette_edge.health import BoxHealth, SensorHealth, SinkHealth, UpdateHealth, read_status_file

HEALTH = BoxHealth(
    time="2026-01-01T00:00:00.000Z",
    sensors={"ear": SensorHealth(channels=("a",))},
    sinks={"webhook_1": SinkHealth(error="down", pending=3, delivered=2, dropped=1)},
    updates={"ear": UpdateHealth(channel="default")},
)


def test_json_keys_are_stable():
    document = HEALTH.to_dict()
    assert " ".join(document) == (
        "box version time status reason since active_faults "
        "uptime_s clock_synced temperature_c disk sensors webhook_1 updates"
    )
    assert " ".join(document["disk"]) == (
        "free_bytes stored_bytes quota_bytes store_failing dropped_events"
    )
    assert " ".join(document["sensors"]["ear"]) == (
        "device state protocol baud measured_rate_hz samples rejects rate_hz channels gaps errors "
        "application model last_sample rules monitored_fraction"
    )
    assert " ".join(document["updates"]["ear"]) == (
        "channel model digest on_probation shadow_digest failed polls checked trouble"
    )
    assert document["webhook_1"] == {"trouble": "down", "pending": 3, "delivered": 2, "dropped": 1}


def test_decoding_round_trips_and_ignores_unknown_keys():
    document = {**HEALTH.to_dict(), "site": "ridge", "battery": {"percent": 80}}
    assert BoxHealth.from_json(json.dumps(document).encode()) == HEALTH


@pytest.mark.parametrize("content", [b"", b"[]", b'{"time": 1}', b'{"a":' + b"[" * 10**5], ids=len)
def test_corrupt_status_file_reads_as_none(tmp_path, content):
    (tmp_path / "status.json").write_bytes(content)
    assert read_status_file(tmp_path / "status.json") is None
