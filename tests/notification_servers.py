"""An SMTP server and an HTTP server on loopback, which keep what they receive."""

import email
import email.policy
import socket
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from aiosmtpd.controller import Controller

HOST = "127.0.0.1"


class RequestHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        request = SimpleNamespace(path=self.path, headers=self.headers, body=body)
        self.server.requests.append(request)
        status = self.server.get_status(request)
        if status == "trickle":
            with suppress(OSError):
                self.wfile.write(b"HTTP/1.1 200 OK\r\nX-Padding: ")
                while not self.server.is_stopped and self.wfile.write(b"x"):
                    time.sleep(0.1)
            return
        if status == 200:
            self.server.accepted.append(request)
        self.send_response(status)
        self.send_header("Location", "/redirected")
        self.end_headers()
        self.wfile.write(b"{}")

    do_PUT = do_POST

    def log_message(self, *_):
        pass


@contextmanager
def run_http_server(get_status=lambda request: 200):
    with ThreadingHTTPServer((HOST, 0), RequestHandler) as server:
        server.get_status, server.requests, server.accepted = get_status, [], []
        server.address, server.is_stopped = f"{HOST}:{server.server_port}", False
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            yield server
        finally:
            server.is_stopped = True
            server.shutdown()


class MailHandler:
    def __init__(self, port):
        self.messages = []
        self.url = f"mailto://{HOST}:{port}?from=box@example.org&to=me@example.org&mode=insecure"

    async def handle_DATA(self, _server, _session, envelope):
        self.messages.append(
            email.message_from_bytes(envelope.content, policy=email.policy.default)
        )
        return "250 OK"


@contextmanager
def run_smtp_server():
    with socket.create_server((HOST, 0)) as probe:
        port = probe.getsockname()[1]
    handler = MailHandler(port)
    controller = Controller(handler, HOST, port, ready_timeout=60, server_hostname="localhost")
    controller.start()
    try:
        yield handler
    finally:
        controller.stop()
