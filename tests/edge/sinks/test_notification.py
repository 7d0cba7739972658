import io
import json
import logging
import sys
from contextlib import contextmanager
from email.header import decode_header, make_header
from urllib.parse import urlsplit

import pytest

from notification_servers import HOST, run_http_server, run_smtp_server
from outputs_support import get_fault_reasons, open_bare_box, publish_events
from support import run_program, wait_until
from vedette_edge.config import load_config
from vedette_edge.config.sinks import NotificationSettings
from vedette_edge.redaction import redact_config
from vedette_edge.sinks import notification, outbox
from vedette_edge.sinks.notification_text import format_message
from vedette_hw.errors import InputError

PNG = b"\x89PNG picture"


@pytest.fixture(autouse=True)
def fast_retries_without_proxy(monkeypatch):
    monkeypatch.setattr(outbox, "INITIAL_RETRY_DELAY_S", 0.002)
    monkeypatch.setattr(notification._NotificationSink, "max_retry_delay_s", 0.01)
    monkeypatch.setattr("apprise.URLBase.throttle", lambda *_, **__: None)
    monkeypatch.setenv("no_proxy", HOST)


@pytest.fixture
def root_log(caplog):
    """The log as `edge-run` prints it. `caplog` also records loggers that do not propagate."""
    caplog.set_level(logging.DEBUG, "vedette_edge")
    handler = logging.StreamHandler(io.StringIO())
    logging.root.addHandler(handler)
    yield handler.stream
    logging.root.removeHandler(handler)


@contextmanager
def run_notification_box(directory, url, render_png=lambda event: PNG, **settings):
    notifications = (NotificationSettings(url=url, **settings),)
    with (
        open_bare_box(directory, notifications=notifications) as box,
        notification.run_notification_sinks(box, render_png),
    ):
        yield box


def wait_for_delivery(box, count):
    wait_until(lambda: box.get_health().sinks["notification_1"].delivered == count)


def list_messages(server):
    return [json.loads(request.body) for request in server.accepted]


def test_mail_has_title_escaped_text_and_picture(tmp_path):
    with run_smtp_server() as server, run_notification_box(tmp_path, server.url) as box:
        publish_events(box, 1, "alarm", label="a\r\nBcc: x", reason="<b>50 µg</b>", level="severe")
        wait_for_delivery(box, 1)
    (mail,) = server.messages
    assert (mail["Subject"], mail["Bcc"]) == ("Alarm at ridge/ear: a??Bcc: x, severe", None)
    assert "<b>50 µg</b>" in mail.get_body("plain").get_content()
    assert not any(
        "<b>" in part.get_content() for part in mail.walk() if "html" in part.get_content_type()
    )
    (picture,) = mail.iter_attachments()
    assert (picture.get_content_type(), picture.get_content()) == ("image/png", PNG)


def test_ntfy_receives_title_text_and_picture(tmp_path):
    with (
        run_http_server() as server,
        run_notification_box(tmp_path, f"ntfy://{server.address}/topic?mode=private") as box,
    ):
        publish_events(box, 1, "alarm", label="lactose", reason="It is on the watch-list.")
        wait_for_delivery(box, 1)
    (request,) = server.accepted
    assert (urlsplit(request.path).path, request.body) == ("/topic", PNG)
    assert request.headers["X-Title"] == "Alarm at ridge/ear: lactose"
    message = str(make_header(decode_header(request.headers["X-Message"])))
    assert message.startswith("It is on the watch-list.")


def test_default_kinds_are_alarms_faults_and_recoveries(tmp_path):
    with (
        run_http_server() as server,
        run_notification_box(tmp_path, f"json://{server.address}", picture=False) as box,
    ):
        for kind in ("reading", "detection", "identification", "clutter", "gap", "update"):
            publish_events(box, 1, kind)
        for kind in ("alarm", "fault", "recovery"):
            publish_events(box, 1, kind, what="flat", channel="a", reason="Why.")
        wait_for_delivery(box, 3)
    assert [
        (item["title"], item["type"], item["attachments"]) for item in list_messages(server)
    ] == [
        ("Alarm at ridge/ear: flat, a", "failure", []),
        ("Fault at ridge/ear: flat, a", "warning", []),
        ("Fault cleared at ridge/ear: flat, a", "success", []),
    ]


@pytest.mark.parametrize("failures", [[503] * 8, [429], ["trickle"], [401, 307]])
def test_outage_loses_nothing_and_gives_one_fault_without_secret(tmp_path, failures, root_log):
    statuses = iter(failures)
    with run_http_server(lambda request: next(statuses, 200)) as server:
        url = f"json://me:hunter2@{server.address}/hunter3"
        with run_notification_box(tmp_path, url, timeout_s=2, picture=False) as box:
            for index in range(3):
                publish_events(box, 1, "alarm", reason=str(index))
            wait_for_delivery(box, 3)
            wait_until(lambda: box.get_recent_events()[-1]["kind"] == "recovery")
            assert len(get_fault_reasons(box)) == 1
            exposed = (root_log.getvalue(), box.get_recent_events(), box.get_health())
            assert "hunter" not in f"{exposed} {redact_config(box.config)}"
    assert [item["message"][0] for item in list_messages(server)] == ["0", "1", "2"]
    assert {request.path for request in server.requests} == {"/hunter3"}


def test_text_is_sent_if_server_rejects_picture(tmp_path):
    with (
        run_http_server(lambda request: 400 if request.body == PNG else 200) as server,
        run_notification_box(tmp_path, f"ntfy://{server.address}/topic?mode=private") as box,
    ):
        publish_events(box, 1, "alarm", reason="Loud.")
        wait_for_delivery(box, 1)
    assert b"Loud." in server.accepted[0].body


def test_text_is_sent_if_plot_raises(tmp_path):
    with (
        run_http_server() as server,
        run_notification_box(tmp_path, f"json://{server.address}", lambda event: 1 / 0) as box,
    ):
        publish_events(box, 1, "alarm", reason="Loud.")
        wait_for_delivery(box, 1)
    assert list_messages(server)[0]["attachments"] == []


def test_message_lists_reason_time_and_values():
    event = {
        **{"id": "0", "kind": "alarm", "time": "2027-01-08T12:00:01.250Z", "box": "ridge"},
        **{"sensor": "sensor", "target": "co", "level": "normal", "reason": "It fell."},
        **{"value": 1.23456, "limit": None, "clock_synced": False},
    }
    assert format_message(event) == (
        "Alarm cleared at ridge: co, normal",
        "It fell.\n2027-01-08 12:00:01 UTC (the clock is not synchronized)\nvalue: 1.235",
        "success",
    )


@pytest.mark.parametrize("url", ["hunter2", "absent://hunter2", "tgram://hunter2", ""])
def test_invalid_url_is_refused_without_being_quoted(tmp_path, url, root_log):
    (path := tmp_path / "box.toml").write_text(f'[[notifications]]\nurl = "{url}"')
    with pytest.raises(InputError, match="Apprise URL") as error:
        load_config(path, {})
    assert "hunter" not in f"{error.value} {root_log.getvalue()}"


@pytest.mark.slow
def test_apprise_is_not_imported_unless_configured():
    code = "import sys, vedette_edge.cli.run, vedette_edge.services.startup; print(*sys.modules)"
    assert "apprise" not in run_program(sys.executable, "-c", code).split()
