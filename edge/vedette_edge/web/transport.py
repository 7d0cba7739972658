"""Run uvicorn on a thread of the box, with a bounded number of connections."""

import logging
import socket
import threading
from contextlib import suppress
from typing import Any, override

import uvicorn
from starlette.types import ASGIApp

MAX_CONNECTIONS = 64
MAX_HEADER_BYTES = 32 * 1024


class _BoundedListener(socket.socket):
    """Closes the oldest connection when one more than MAX_CONNECTIONS is accepted.

    Idle clients must not exhaust the file descriptors that the store and the ports need.
    uvicorn's `limit_concurrency` leaves them open, and answers 503 to everyone else.
    """

    def __init__(self, listener: socket.socket) -> None:
        super().__init__(fileno=listener.dup().detach())
        self._connections: list[socket.socket] = []

    @override
    def accept(self) -> tuple[socket.socket, Any]:
        connection, address = super().accept()
        with suppress(OSError):  # the peer may have reset it already
            # Otherwise Nagle's algorithm delays each response body by 40 ms.
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._connections = [*(c for c in self._connections if c.fileno() >= 0), connection]
        if len(self._connections) > MAX_CONNECTIONS:
            with suppress(OSError):
                self._connections.pop(0).shutdown(socket.SHUT_RDWR)
        return connection, address


def serve_application(
    application: ASGIApp, listener: socket.socket, stop_requested: threading.Event
) -> None:
    config = uvicorn.Config(
        application,
        http="h11",
        ws="none",
        loop="asyncio",
        lifespan="off",
        log_config=None,
        log_level=logging.ERROR,  # malformed requests must not fill the journal
        access_log=False,
        proxy_headers=False,
        backlog=MAX_CONNECTIONS,
        h11_max_incomplete_event_size=MAX_HEADER_BYTES,
        timeout_graceful_shutdown=2,
    )
    server = uvicorn.Server(config)

    def forward_stop_request() -> None:
        stop_requested.wait()
        server.should_exit = True

    threading.Thread(target=forward_stop_request, name="web stop", daemon=True).start()
    with _BoundedListener(listener) as bounded_listener:
        server.run([bounded_listener])
