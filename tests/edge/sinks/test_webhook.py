import json
import ssl
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count

import pytest

from broker import HOST, find_free_port
from outputs_support import (
    create_certificate,
    get_event_ids,
    get_fault_reasons,
    open_bare_box,
    publish_events,
)
from support import wait_until
from vedette_edge.config.sinks import WebhookSettings
from vedette_edge.sinks import outbox, webhook


class RequestHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        event = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append((self.path, self.headers))
        status = self.server.get_status(event)
        if status == "silent":
            self.rfile.read()  # until the box closes the connection
        elif status == "trickle":
            self.send_endless_header()
        else:
            if status == 200:
                self.server.accepted.append(event)
            self.send_response(status)
            self.send_header("Location", "/redirected")
            self.end_headers()

    def do_GET(self):
        self.server.requests.append((self.path, self.headers))

    def send_endless_header(self):
        with suppress(OSError):
            self.wfile.write(b"HTTP/1.1 200 OK\r\nX-Padding: ")
            while self.wfile.write(b"x"):
                time.sleep(0.1)

    def log_message(self, *_):
        pass


@contextmanager
def run_receiver(get_status=lambda event: 200, tls=None):
    with ThreadingHTTPServer((HOST, 0), RequestHandler) as server:
        if tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*tls)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        server.get_status, server.requests, server.accepted = get_status, [], []
        server.url = f"http{'s' * bool(tls)}://me:hunter%32@{HOST}:{server.server_port}/hunter3"
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            yield server
        finally:
            server.shutdown()


@pytest.fixture(autouse=True)
def fast_retries_without_proxy(monkeypatch):
    monkeypatch.setattr(outbox, "INITIAL_RETRY_DELAY_S", 0.002)
    monkeypatch.setattr(outbox, "IDLE_INTERVAL_S", 0.005)
    monkeypatch.setattr(webhook._WebhookSink, "max_retry_delay_s", 0.01)
    monkeypatch.setenv("no_proxy", HOST)


@contextmanager
def run_webhook_box(directory, *urls, kinds=("detection",), **settings):
    webhooks = tuple(WebhookSettings(url=url, kinds=kinds, **settings) for url in urls)
    with open_bare_box(directory, webhooks=webhooks) as box, webhook.run_webhook_sinks(box):
        yield box


def get_sink_health(box):
    return box.get_health().sinks["webhook_1"]


def wait_for_requests(server, request_count):
    expected_count = len(server.requests) + request_count
    wait_until(lambda: len(server.requests) >= expected_count)


def test_selected_kinds_are_posted_with_credentials(tmp_path):
    tls = create_certificate(tmp_path, "s")
    settings = {"kinds": ("alarm", "flood"), "headers": {"X-Key": "k"}, "ca_file": tls[0]}
    with run_receiver(tls=tls) as server, run_webhook_box(tmp_path, server.url, **settings) as box:
        publish_events(box, 1100, "reading")
        sent = publish_events(box, 1, "alarm") + publish_events(box, 1, "flood")
        wait_until(lambda: get_sink_health(box).pending == 0)
        assert get_sink_health(box).dropped == 0
    assert get_event_ids(server.accepted) == sent
    path, headers = server.requests[0]
    assert (path, headers["X-Key"], headers["Idempotency-Key"]) == ("/hunter3", "k", sent[0])
    assert headers["Authorization"] == "Basic bWU6aHVudGVyMg=="


def test_configured_header_replaces_default_in_any_case(tmp_path):
    with (
        run_receiver() as server,
        run_webhook_box(tmp_path, server.url, headers={"authorization": "Bearer t"}) as box,
    ):
        publish_events(box)
        wait_until(lambda: server.accepted)
    assert server.requests[0][1].get_all("Authorization") == ["Bearer t"]


@pytest.mark.parametrize("failures", [[503] * 8, [429, 408], ["silent"], ["trickle"], [404, 404]])
def test_transient_failure_loses_no_event(tmp_path, failures, caplog):
    statuses = iter([200, *failures])
    with (
        run_receiver(lambda event: next(statuses, 200)) as server,
        run_webhook_box(tmp_path, server.url, timeout_s=1) as box,
    ):
        sent = publish_events(box, 3)
        wait_until(lambda: get_event_ids(server.accepted) == sent)
        assert len(get_fault_reasons(box)) == 1
        assert "hunter" not in f"{caplog.text} {get_fault_reasons(box)} {box.get_health()}"


@pytest.mark.parametrize("status", [302, 404])
def test_backlog_survives_receiver_that_rejects_everything(tmp_path, status):
    with run_receiver(lambda event: status) as server:
        with run_webhook_box(tmp_path, server.url) as box:
            sent = publish_events(box, 200)
            wait_for_requests(server, 260)
            assert get_sink_health(box).dropped == 0
            assert [str(status) in reason for reason in get_fault_reasons(box)] == [True]
        with run_webhook_box(tmp_path, server.url) as box:
            wait_for_requests(server, 220)
            # Recover between two retries of the oldest event, as at the end of an outage.
            server.get_status = lambda e: 200 if server.accepted or e["id"] == sent[0] else status
            wait_until(lambda: get_sink_health(box).pending == 0)
            assert (get_sink_health(box).dropped, get_sink_health(box).error) == (0, None)
    assert [event["id"] for event in server.accepted] == sent
    assert {path for path, _ in server.requests} == {"/hunter3"}


@pytest.mark.parametrize("is_accepted", [lambda n: n >= 10, lambda n: n == 10 or n >= 80])
def test_recovery_during_probing_drops_nothing(tmp_path, is_accepted):
    request_numbers = count()
    with (
        run_receiver(lambda event: 200 if is_accepted(next(request_numbers)) else 403) as server,
        run_webhook_box(tmp_path, server.url) as box,
    ):
        sent = publish_events(box, 30)
        wait_until(lambda: get_sink_health(box).pending == 0)
        assert get_sink_health(box).dropped == 0
    assert sorted(event["id"] for event in server.accepted) == sorted(sent)


def test_only_events_rejected_while_others_are_accepted_are_dropped(tmp_path):
    with (
        run_receiver(lambda event: 400 if event.get("is_invalid") else 200) as server,
        run_webhook_box(tmp_path, server.url) as box,
    ):
        publish_events(box, 3, is_invalid=True)
        publish_events(box, 2 * outbox.MAX_BATCH_EVENTS, "reading")
        sent = publish_events(box)
        wait_until(lambda: server.accepted)
        assert get_sink_health(box).dropped == 0  # one acceptance may be a coincidence
        sent += publish_events(box, 3)
        wait_until(lambda: get_sink_health(box).pending == 0)
        health = get_sink_health(box)
        assert (health.dropped, health.delivered, health.error) == (3, 4, None)
        assert len(get_fault_reasons(box)) == 1
    assert [event["id"] for event in server.accepted] == sent


def test_invalid_event_does_not_block_backlog_after_outage(tmp_path):
    with run_receiver(lambda event: 404) as server, run_webhook_box(tmp_path, server.url) as box:
        publish_events(box, 2, is_invalid=True)
        sent = publish_events(box, 10)
        wait_for_requests(server, 30)
        server.get_status = lambda event: 400 if event.get("is_invalid") else 200
        wait_until(lambda: get_sink_health(box).pending == 0)
        assert get_sink_health(box).dropped == 2
    assert sorted(event["id"] for event in server.accepted) == sorted(sent)


def test_unreadable_ca_file_is_named_in_fault(tmp_path):
    url = f"https://{HOST}:{find_free_port()}/"
    with run_webhook_box(tmp_path, url, ca_file=str(tmp_path / "absent")) as box:
        publish_events(box)
        assert "ca_file cannot be read" in wait_until(lambda: get_fault_reasons(box))[0]


def test_cursor_follows_url_when_webhooks_are_reordered(tmp_path):
    unreachable_url = f"http://{HOST}:{find_free_port()}/hunter3"
    with run_receiver(lambda event: 500) as failing, run_receiver() as healthy:
        with run_webhook_box(tmp_path, failing.url, healthy.url, unreachable_url) as box:
            sent = publish_events(box, 3)
            wait_until(lambda: box.get_health().sinks["webhook_2"].delivered == 3)
            wait_until(lambda: len(get_fault_reasons(box)) == 2)
            assert "hunter" not in str(get_fault_reasons(box))
        failing.get_status = lambda event: 200
        with run_webhook_box(tmp_path, healthy.url, failing.url):
            wait_until(lambda: get_event_ids(failing.accepted) == sent)
    assert len(healthy.accepted) == 3
