"""Listen on the web port. uvicorn and Starlette are imported at the first connection."""

import errno
import logging
import select
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from vedette_edge.config.web import WebSettings
from vedette_edge.station.box import Box
from vedette_edge.web.event_counters import EventCounters
from vedette_hw.errors import InputError

DEFAULT_PORT = 8470
JOIN_TIMEOUT_S = 3.0
RESTART_DELAY_S = 30.0

log = logging.getLogger(__name__)


@contextmanager
def run_web_server(box: Box) -> Iterator[None]:
    settings, counters = box.config.web, EventCounters()
    token = settings.read_token()
    stop_requested = threading.Event()
    wakeup_writer, wakeup_reader = socket.socketpair()  # closing one end makes the other readable

    def serve_on_demand() -> None:
        poller = select.poll()
        poller.register(listener, select.POLLIN)
        poller.register(wakeup_reader, select.POLLIN)
        poller.poll()
        while not stop_requested.is_set():
            with box.service_monitor.report_errors("web"):
                from vedette_edge.web import api, transport

                application = api.create_application(box, counters, token)
                transport.serve_application(application, listener, stop_requested)
            stop_requested.wait(RESTART_DELAY_S)

    with wakeup_writer, wakeup_reader, _open_listener(settings) as listener:
        box.listeners.append(counters.add_events)
        suffix = " (with the token)" if token else ""
        log.info("The web page is at %s%s", _format_url(listener), suffix)
        thread = threading.Thread(target=serve_on_demand, name="web", daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop_requested.set()
            wakeup_writer.close()
            thread.join(JOIN_TIMEOUT_S)


def _open_listener(settings: WebSettings) -> socket.socket:
    host, port = settings.host, DEFAULT_PORT if settings.port is None else settings.port
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        try:
            return socket.create_server((host, port), family=family)
        except OSError as error:
            if settings.port is not None or error.errno != errno.EADDRINUSE:
                raise
        log.info("Port %d is in use, so the web page uses a free port.", port)
        return socket.create_server((host, 0), family=family)
    except (OSError, TypeError) as error:  # TypeError is for a name that cannot be encoded
        cause = str(error).partition(" (while")[0].rpartition("] ")[2]
        raise InputError(
            f"Cannot serve the web page on {host} port {port} ({cause}): set another host or "
            "port under [web]."
        ) from error


def _format_url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    if host in ("0.0.0.0", "::"):
        host = socket.gethostname()
    return f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"
