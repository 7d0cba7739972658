"""HTTP requests with a total deadline, for webhooks and update downloads.

A URL or a header may be a secret, so no exception raised here quotes either.
"""

import base64
import errno
import http.client
import logging
import socket
import ssl
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any
from urllib.parse import unquote_to_bytes, urlsplit
from urllib.request import getproxies, proxy_bypass

import urllib3

BLOCK_BYTES = 2**16

logging.getLogger("urllib3").setLevel(logging.ERROR)  # its debug lines and warnings quote URLs


class DeadlineExceededError(TimeoutError):
    pass


class Deadline:
    """A time limit shared by several blocking calls."""

    def __init__(self, duration_s: float) -> None:
        self.duration_s = duration_s
        self._end_s = time.monotonic() + duration_s

    @property
    def remaining_s(self) -> float:
        return max(0.0, self._end_s - time.monotonic())

    def call[T](self, function: Callable[[], T]) -> T:
        """Return `function()`, or raise `DeadlineExceededError` and abandon the call.

        It runs on a daemon thread, because a socket timeout bounds neither a DNS lookup nor a
        peer that sends one byte at a time.
        """
        future: Future[T] = Future()

        def run() -> None:
            try:
                future.set_result(function())
            except Exception as error:
                future.set_exception(error)

        if remaining_s := self.remaining_s:
            threading.Thread(target=run, name="io", daemon=True).start()
        if not wait([future], remaining_s).done:
            raise DeadlineExceededError(errno.ETIMEDOUT, f"timeout after {self.duration_s:g} s")
        return future.result()


@dataclass(frozen=True)
class HttpResponse:
    status: int
    headers: Mapping[str, str]
    blocks: Iterator[bytes]  # the body, read on demand


def split_credentials(url: str) -> tuple[str, str | None]:
    """Return `url` without its user and password, and their Basic authorization header value."""
    parts = urlsplit(url)
    login, _, address = parts.netloc.rpartition("@")
    token = base64.b64encode(unquote_to_bytes(login if ":" in login else f"{login}:")).decode()
    return parts._replace(netloc=address).geturl(), f"Basic {token}" if login else None


class HttpClient:
    """Honours `http_proxy`, `https_proxy` and `no_proxy`. It neither retries nor redirects.

    Args:
        ca_file: PEM certificates to trust instead of the system's.
    """

    def __init__(self, ca_file: str | None = None) -> None:
        self._ca_file = ca_file

    @cached_property
    def ssl_context(self) -> ssl.SSLContext:
        """Loaded on first use. Raises `OSError` if `ca_file` is unreadable."""
        return ssl.create_default_context(cafile=self._ca_file)

    @contextmanager
    def open(
        self,
        method: str,
        url: str,
        deadline: Deadline,
        *,
        headers: Mapping[str, str],
        body: bytes | None = None,
        read_timeout_s: float | None = None,
    ) -> Iterator[HttpResponse]:
        """Send one request on its own connection, which is closed on exit.

        Raises:
            DeadlineExceededError: `deadline` expired, here or while reading the body.
            TimeoutError: The peer was silent for `read_timeout_s`.
            OSError: Any other failure: the socket's or `ssl`'s own exception where there is one.
        """
        connections: list[Any] = []
        timeout_s = read_timeout_s or deadline.duration_s

        def send_request() -> urllib3.BaseHTTPResponse:
            manager = self._create_pool_manager(url)
            pool: Any = manager.connection_from_url(url)
            pool.ConnectionCls = partial(_create_connection, pool.ConnectionCls, connections)
            return manager.request(
                method,
                url,
                body=body,
                headers=headers,
                timeout=timeout_s,
                retries=False,
                redirect=False,
                preload_content=False,
            )

        def read_block() -> bytes:
            with _translate_errors():
                return deadline.call(partial(response.read1, BLOCK_BYTES, decode_content=False))

        try:
            with _translate_errors():
                response = deadline.call(send_request)
        except OSError:
            for connection in connections:  # unblock an abandoned thread, which then closes it
                with suppress(OSError, AttributeError):
                    connection.sock.shutdown(socket.SHUT_RDWR)
            raise
        try:
            yield HttpResponse(response.status, response.headers, iter(read_block, b""))
        finally:
            with suppress(OSError, ValueError, RuntimeError):  # the body was read completely
                response.shutdown()
            response.close()
            for connection in connections:
                connection.close()

    def _create_pool_manager(self, url: str) -> urllib3.PoolManager:
        parts = urlsplit(url)
        ssl_context = self.ssl_context if parts.scheme == "https" else None
        proxy = getproxies().get(parts.scheme)
        if not proxy or proxy_bypass(parts.netloc):
            return urllib3.PoolManager(ssl_context=ssl_context)
        proxy, authorization = split_credentials(proxy if "://" in proxy else f"http://{proxy}")
        proxy_headers = {"Proxy-Authorization": authorization} if authorization else None
        return urllib3.ProxyManager(proxy, proxy_headers=proxy_headers, ssl_context=ssl_context)


def _create_connection(factory: Callable[..., Any], registry: list[Any], **options: Any) -> Any:
    registry.append(factory(**options))
    return registry[-1]


@contextmanager
def _translate_errors() -> Iterator[None]:
    """Replace urllib3's exceptions, whose text quotes the URL, by the underlying `OSError`."""
    try:
        yield
    except (urllib3.exceptions.HTTPError, http.client.HTTPException, ValueError) as error:
        cause: BaseException = error
        while not isinstance(cause, OSError) and (inner := cause.__cause__ or cause.__context__):
            cause = inner
        if isinstance(cause, http.client.IncompleteRead):
            cause = ConnectionError(errno.ECONNRESET, "the response is truncated")
        elif not isinstance(cause, OSError):
            cause = ConnectionError(errno.EPROTO, type(cause).__name__)
        raise cause from None
