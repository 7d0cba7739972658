"""The web server of an in-process box, tested over a loopback socket."""

import json
import logging
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager
from functools import partial

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from support import wait_until
from vedette_edge.config import BoxConfig, load_config
from vedette_edge.config.web import WebSettings
from vedette_edge.events import EventFactory, Finding
from vedette_edge.health import SinkHealth
from vedette_edge.models.selection import ModelSelector
from vedette_edge.station.box import open_box
from vedette_edge.station.sensor import Sensor
from vedette_edge.store.clips import get_clip_path, save_clip
from vedette_edge.store.database.writer import EventStore
from vedette_edge.store.datadir import DataDir
from vedette_edge.web import server, transport
from vedette_hw.errors import InputError
from vedette_hw.signal import SignalSpec, counted_chunk
from web_support import parse_logged_port, send_request

TOKEN = "a-token-of-some-length"
NOW_S = 1.8e9
SPEC = SignalSpec(("a", "b"), 10.0)


@pytest.fixture
def open_server(tmp_path, caplog):
    @contextmanager
    def run_server(port=0, **settings):
        caplog.set_level(logging.INFO)
        config = BoxConfig(box="hill", web=WebSettings(port=port, **settings))
        with open_box(config, DataDir(tmp_path / "data")) as box, server.run_web_server(box):
            box.sensors.append(
                Sensor(EventFactory("hill", "mast"), ModelSelector(None, None), {}, None)
            )
            box.port = parse_logged_port(caplog.messages[-1])
            box.send_request = partial(send_request, box.port)
            yield box
        assert not [record for record in caplog.records if record.levelno >= logging.ERROR]

    return run_server


@pytest.fixture
def box(open_server):
    with open_server() as box:
        yield box


def publish_event(box, kind="detection", time_s=NOW_S, **fields):
    event = box.sensors[0].event_factory.create_event(Finding(kind, time_s, fields))
    box.publish_events([event])
    return event


def put_label(box, event, label, **headers):
    return box.send_request(
        f"/api/events/{event['id']}/label", "PUT", json.dumps({"label": label}), **headers
    )


def list_events(box, query=""):
    return box.send_request(f"/api/events?{query}").json["events"]


def test_pagination_returns_each_event_once_and_no_readings(box):
    events = []
    for number in range(25):
        events.append(publish_event(box, time_s=NOW_S + number, label="thunder"))
        publish_event(box, "reading", values={})
    seen, query = [], "count=5"
    for _ in range(5):
        page = box.send_request(f"/api/events?{query}").json
        seen += page["events"]
        query = f"count=5&before_seq={page['before_seq']}"
    assert page["before_seq"] is None
    assert seen == events[::-1]
    assert list_events(box, f"until_s={NOW_S + 2}&label=Thunder&sensor=mast") == events[1::-1]
    assert list_events(box, "kinds=gap,fault") == []


def test_open_event_is_listed_and_plotted_and_keeps_label_after_closing(box):
    (sensor,) = box.sensors
    sensor.signal_buffer.append(counted_chunk(SPEC, np.ones((900, 2)), NOW_S - 40))
    event = sensor.event_factory.create_event(
        Finding("detection", NOW_S, {"label": "storm"}, key="open")
    )
    sensor.open_events = [event]
    box.store.set_open_events([event])
    assert put_label(box, event, "surf").status == 200
    assert list_events(box) == [{**event, "ongoing": True, "user_label": "surf"}]
    (plot,) = box.send_request(f"/api/events/{event['id']}/plots").json
    assert plot["spans"] == [{"start": NOW_S, "end": pytest.approx(NOW_S + 49.9), "name": "surf"}]
    sensor.open_events = []
    box.publish_events([event])
    assert list_events(box) == [{**event, "user_label": "surf"}]


def test_unstored_events_are_listed_while_disk_is_full(box, monkeypatch):
    stored = publish_event(box)
    monkeypatch.setattr(EventStore, "is_failing", True)
    monkeypatch.setattr(EventStore, "add_events", lambda *_: None)
    waiting = publish_event(box, "alarm")
    assert list_events(box) == [waiting, stored]


def test_event_plot_uses_clip_and_tolerates_missing_or_corrupt_clip(box):
    event = publish_event(box)
    path, clip = f"/api/events/{event['id']}/plots", get_clip_path(box.data.clips, event["id"])
    assert box.send_request(path).json == []
    save_clip(clip, counted_chunk(SPEC, np.arange(6.0).reshape(3, 2), NOW_S))
    assert box.send_request(path).json[0]["series"] == [["a", [0, 2, 4]], ["b", [1, 3, 5]]]
    clip.write_bytes(clip.read_bytes()[:100])
    assert "damaged" in box.send_request(path).text


def test_sensor_without_model_is_plotted_raw(box):
    assert box.send_request("/api/sensors/mast/plots").json == []
    box.sensors[0].signal_buffer.append(counted_chunk(SPEC, np.full((100, 2), [7, np.nan]), NOW_S))
    (plot,) = box.send_request("/api/sensors/mast/plots?seconds=1.05").json
    assert plot["series"] == [["a", [7] * 11], ["b", [None] * 11]]


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"{",
        b"[]",
        b'{"label": 1}',
        b'{"label": " "}',
        b'{"label": "a\\nb"}',
        b'{"label": "\xff"}',
        b'{"label": "\\ud800"}',
        b'{"x":' + b"[" * 4000,
    ],
)
def test_invalid_label_returns_400(box, body):
    event = publish_event(box, label="noise")
    assert box.send_request(f"/api/events/{event['id']}/label", "PUT", body).status == 400
    assert list_events(box) == [event]


def test_invalid_requests_return_client_errors(box):
    assert put_label(box, publish_event(box), "x" * 5000).status == 413
    assert put_label(box, {"id": "none"}, "x").status == 404
    for query in (
        "count=0",
        "count=9999",
        f"before_seq={10**30}",
        "until_s=x",
        "kinds=" + "," * 999,
    ):
        assert box.send_request(f"/api/events?{query}").status == 400
    assert box.send_request("/api/sensors/mast/plots?seconds=nan").status == 400
    for path in (
        "/api/sensors/x/plots",
        "/static/../api.py",
        "/static/%2e%2e/api.py",
        "/static/%00",
    ):
        assert box.send_request(path).status == 404


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "rebound.test"},
        {"Host": "localhost.rebound.test:80"},
        {"Host": "127.0.0.1.rebound.test"},
        {"Host": "["},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec_Fetch_Site": "same-site"},
        {"Sec_Fetch_Site": "cross-site", "Sec_Fetch_Dest": "document"},
    ],
)
def test_cross_origin_requests_return_403(box, headers):
    event = publish_event(box, label="noise")
    for path in ("/api/status", "/api/events", "/metrics"):
        response = box.send_request(path, **headers)
        assert response.status == 403
        assert "access-control-allow-origin" not in response.headers
    assert put_label(box, event, "changed", **headers).status == 403
    assert list_events(box) == [event]


def test_navigation_and_tunnel_requests_are_allowed(box):
    page = box.send_request("/", Sec_Fetch_Site="cross-site", Sec_Fetch_Dest="document")
    assert page.status == 200
    assert "frame-ancestors 'none'" in page.headers["content-security-policy"]
    for host in ("localhost:9000", "[::1]:9000"):
        assert box.send_request("/api/status", Host=host, Origin=f"http://{host}").status == 200


def test_token_is_required_except_for_static_files_and_never_leaks(open_server, tmp_path, caplog):
    (tmp_path / "token").write_text(f"\ufeff{TOKEN}\r\n")
    with open_server(token_file=str(tmp_path / "token")) as box:
        event = publish_event(box, label="noise")
        for authorization in ("", "Bearer", f"Bearer {TOKEN}x", f"Basic {TOKEN}", "Bearer é"):
            for path in ("/api/status", "/api/events", "/metrics", f"/metrics?token={TOKEN}"):
                assert box.send_request(path, Authorization=authorization).status == 401
            assert put_label(box, event, "changed", Authorization=authorization).status == 401
        assert box.send_request("/static/../api/status").status == 404
        assert box.send_request("/", Host="hill.test").status == 200
        for path in ("/api/status", "/metrics"):
            response = box.send_request(path, Authorization=f"Bearer {TOKEN}", Host="hill.test")
            assert response.status == 200
            assert TOKEN not in response.text + caplog.text


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "hill.test"])
def test_non_loopback_host_requires_token(tmp_path, host):
    (tmp_path / "box.toml").write_text(f'[web]\nhost = "{host}"\n')
    with pytest.raises(InputError, match="set token_file or token"):
        load_config(tmp_path / "box.toml", {})


@pytest.mark.parametrize("token", ["", "hunter2", "é" * 20, "two\nlines of token", "x" * 300])
def test_invalid_token_is_rejected_without_quoting_it(token):
    with pytest.raises(InputError, match="16 to 256") as raised:
        WebSettings(token=token).read_token()
    assert not token or token not in str(raised.value)


def test_busy_port_is_error_only_if_configured(open_server, monkeypatch, caplog):
    with socket.create_server(("127.0.0.1", 0)) as other:
        busy_port = other.getsockname()[1]
        with (
            pytest.raises(InputError, match=rf"port {busy_port} \(.* in use\)"),
            open_server(port=busy_port),
        ):
            pass
        monkeypatch.setattr(server, "DEFAULT_PORT", busy_port)
        with open_server(port=None) as box:
            assert f"Port {busy_port} is in use" in caplog.text
            assert box.send_request("/").status == 200


def test_url_credentials_are_redacted_in_all_responses(box):
    health = SinkHealth(error="https://me:hunter2@hill.test/", pending=0, delivered=0, dropped=0)
    box.sink_health_providers["mirror"] = lambda: health
    publish_event(box, "update", reason="https://hill.test/?key=hunter2 is down")
    for path in ("/api/status", "/api/events", "/metrics"):
        assert "hunter2" not in box.send_request(path).text


def test_plugin_event_kind_is_reported_and_can_be_filtered(box):
    publish_event(box, "alarm")
    event = publish_event(box, "flood")
    assert box.send_request("/api/status").json["plugin_kinds"] == ["flood"]
    assert list_events(box, "kinds=detection,flood") == [event]


def test_last_update_persists_across_restart(open_server):
    with open_server() as box:
        assert box.send_request("/api/status").json["last_update"] is None
        publish_event(box, "update", what="installed")
        last = publish_event(box, "update", what="rolled_back")
        assert box.send_request("/api/status").json["last_update"] == last
    with open_server() as box:
        assert box.send_request("/api/status").json["last_update"] == last


def test_metrics_report_counts_readings_and_health(box):
    label = 'a "quoted"\\ name'
    for _ in range(3):
        publish_event(box, label=label)
    publish_event(box, "reading", values={"co_ppm": 4.5, "no2_ppm": None})
    box.sensors[0].gap_count = 2
    health = SinkHealth(error="down", pending=7, delivered=0, dropped=0)
    box.sink_health_providers["mqtt"] = lambda: health
    samples = {
        (sample.name, *(value for _, value in sorted(sample.labels.items()))): sample.value
        for family in text_string_to_metric_families(box.send_request("/metrics").text)
        for sample in family.samples
    }
    assert samples["vedette_events_total", "detection", label, "mast"] == 3
    assert samples["vedette_reading", "mast", "co_ppm"] == 4.5
    assert ("vedette_reading", "mast", "no2_ppm") not in samples
    assert samples["vedette_sensor_gaps_total", "mast"] == 2
    assert samples["vedette_sensor_up", "mast"] == 0
    assert samples["vedette_service", "pending", "mqtt"] == 7
    assert samples["vedette_quota_bytes",] == 4e9


def test_idle_connections_are_bounded_and_block_neither_requests_nor_shutdown(open_server):
    with ExitStack() as stack, open_server() as box:
        idle = [
            stack.enter_context(socket.create_connection(("127.0.0.1", box.port), 120))
            for _ in range(transport.MAX_CONNECTIONS + 5)
        ]
        assert box.send_request("/api/status").status == 200
        assert idle[0].recv(1) == b""
    wait_until(lambda: "web" not in [thread.name for thread in threading.enumerate()])


def test_server_libraries_are_not_imported_before_first_connection(tmp_path):
    script = """
import pathlib, sys
from vedette_edge import config
from vedette_edge.store import datadir
from vedette_edge.station.box import open_box
from vedette_edge.web.server import WebSettings, run_web_server
settings = config.BoxConfig(web=WebSettings(port=0))
with open_box(settings, datadir.DataDir(pathlib.Path())) as box, run_web_server(box):
    pass
assert not {"uvicorn", "starlette", "prometheus_client"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


def test_accepted_connections_have_tcp_nodelay():
    with (
        socket.create_server(("127.0.0.1", 0)) as plain_listener,
        transport._BoundedListener(plain_listener) as listener,
        socket.create_connection(listener.getsockname()),
        listener.accept()[0] as connection,
    ):
        assert connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)
