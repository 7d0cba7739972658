import socket
import threading
import time

import pytest

from releases import serve_directory
from vedette_edge.http_client import Deadline, DeadlineExceededError, HttpClient, split_credentials


@pytest.fixture
def server(tmp_path):
    (tmp_path / "file").write_bytes(b"content")
    with serve_directory(tmp_path) as server:
        yield server


def fetch_url(url, deadline_s=60, **headers):
    with HttpClient().open("GET", url, Deadline(deadline_s), headers=headers) as response:
        return response.status, b"".join(response.blocks)


def test_response_is_returned_without_following_redirect(server, tmp_path):
    (tmp_path / "directory").mkdir()
    assert fetch_url(f"{server.url}/file") == (200, b"content")
    assert fetch_url(f"{server.url}/directory") == (301, b"")


@pytest.mark.parametrize(
    "prefix",
    [
        b"HTTP/1.1 200 ",
        b"HTTP/1.1 200 OK\r\nHeader: ",
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n",
        b"HTTP/1.0 200 OK\r\n\r\n",
    ],
    ids=["status", "header", "chunk size", "body"],
)
def test_deadline_ends_slow_response_and_closes_connection(server, prefix):
    disconnected = threading.Event()

    def respond_slowly(request):
        try:
            request.wfile.write(prefix)
            while not server.closing.wait(0.02):
                request.wfile.write(b"0")
        except ConnectionError:
            disconnected.set()
        return True

    server.hook = respond_slowly
    with pytest.raises(DeadlineExceededError):
        fetch_url(server.url, deadline_s=0.5)
    assert disconnected.wait(30)


def test_deadline_covers_name_lookup(server, monkeypatch):
    def block_lookup(*_):
        server.closing.wait()
        raise socket.gaierror

    monkeypatch.setattr(socket, "getaddrinfo", block_lookup)
    started_s = time.monotonic()
    with pytest.raises(DeadlineExceededError):
        fetch_url(server.url, deadline_s=0.1)
    assert time.monotonic() - started_s < 30


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (b"", "closed connection"),
        (b"secret\r\n", "BadStatusLine"),
        (b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nshort", "truncated"),
    ],
)
def test_protocol_error_is_os_error_without_url(server, reply, cause):
    server.hook = lambda request: request.wfile.write(reply) >= 0
    with pytest.raises(OSError, match=cause) as raised:
        fetch_url(f"{server.url}/secret")
    assert "secret" not in str(raised.value)


def test_invalid_header_is_not_quoted(server):
    with pytest.raises(OSError, match="ValueError") as raised:
        fetch_url(server.url, Token="secret\nvalue")
    assert "secret" not in str(raised.value)


def test_proxy_variables_are_honoured(server, tmp_path, monkeypatch):
    with serve_directory(tmp_path) as proxy:
        monkeypatch.setenv("http_proxy", proxy.url.replace("//", "//ann:s3%40cret@"))
        monkeypatch.setenv("no_proxy", "")
        fetch_url(f"{server.url}/file")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        assert fetch_url(f"{server.url}/file") == (200, b"content")
    ((path, headers),) = proxy.requests
    assert (path, len(server.requests)) == (f"{server.url}/file", 1)
    assert headers["Proxy-Authorization"] == "Basic YW5uOnMzQGNyZXQ="


def test_credentials_are_split_from_url():
    assert split_credentials("https://ann@host/p?q") == ("https://host/p?q", "Basic YW5uOg==")
    assert split_credentials("https://host/a@b") == ("https://host/a@b", None)
