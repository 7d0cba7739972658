"""Read a repository's files from a URL or a directory, within a deadline."""

import errno
import hashlib
import logging
import re
import shutil
import ssl
from collections.abc import Iterator
from contextlib import suppress
from email.utils import parsedate_to_datetime
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import override
from urllib.parse import SplitResult, urljoin, urlsplit

from tuf.api.exceptions import DownloadHTTPError
from tuf.ngclient.fetcher import FetcherInterface

from vedette_edge.bundle.archive import MAX_BYTES
from vedette_edge.http_client import (
    BLOCK_BYTES,
    Deadline,
    DeadlineExceededError,
    HttpClient,
    HttpResponse,
    split_credentials,
)
from vedette_edge.models.lifecycle import UpdateError
from vedette_edge.updates.channel import Release, UnreachableError
from vedette_hw.errors import InputError

READ_TIMEOUT_S = 30.0
MAX_REDIRECTS = 10
RESERVED_BYTES = 8 * 10**6  # left free for events after a download
_REDIRECT_STATUSES = (301, 302, 303, 307, 308)
_PARTIAL_FILE_NAME = re.compile(r"[0-9a-f]{64}\.part")

log = logging.getLogger(__name__)


class _HttpStatusError(OSError):
    def __init__(self, status: int) -> None:
        super().__init__(f"HTTP status {status}")
        self.status = status


class Fetcher(FetcherInterface):
    """Takes paths relative to the repository, so python-tuf never sees the URL's credentials.

    Attributes:
        name: The location without its login and query, for messages.
        server_time_s: The last `Date` header. It is unsigned, so it serves only as a hint.
    """

    def __init__(self, location: str, deadline_s: float) -> None:
        self.name = location
        self.server_time_s: float | None = None
        self._url: SplitResult | None = None
        self._authorization: str | None = None
        if "://" in location:
            _check_url(location)
            url, self._authorization = split_credentials(location)
            self._url = urlsplit(url)._replace(fragment="")
            self.name = self._url._replace(query="").geturl()
        self._deadline, self._client = Deadline(deadline_s), HttpClient()

    def download_release(self, release: Release, directory: Path) -> Path:
        """Return the path of the verified bundle. A partial file in `directory` is resumed."""
        if release.length > MAX_BYTES:
            raise UpdateError(f"{release.title} is over {MAX_BYTES >> 20} MiB: publish less.")
        directory.mkdir(parents=True, exist_ok=True)
        path = directory / f"{release.digest}.part"
        for other in directory.iterdir():
            if other != path and _PARTIAL_FILE_NAME.fullmatch(other.name):
                other.unlink()
        initial_bytes = _get_file_size(path)
        required_bytes = release.length - initial_bytes + RESERVED_BYTES
        if shutil.disk_usage(directory).free < required_bytes:
            raise UpdateError(
                f"The disk is too full: free {required_bytes / 1e6:.0f} MB in {directory}."
            )
        while (offset := _get_file_size(path)) < release.length:
            try:
                self._append_blocks(release, path, offset)
                break
            except UnreachableError:
                if _get_file_size(path) == offset or not self._deadline.remaining_s:
                    raise
        if hashlib.sha256(path.read_bytes()).hexdigest() == release.digest:
            return path
        path.unlink()
        if initial_bytes:  # the partial file may have been the corrupt part
            return self.download_release(release, directory)
        raise UpdateError(
            f"The file of {release.title} does not have the hash that was signed: "
            "copy the repository again, or find out who changed it."
        )

    def _append_blocks(self, release: Release, path: Path, offset: int) -> None:
        with path.open("ab") as file:
            for block in self._read_blocks(release.path, offset):
                offset += len(block)
                if offset > release.length:
                    path.unlink()
                    raise UpdateError(
                        f"The file of {release.title} is longer than was signed: "
                        "copy the repository again, or find out who changed it."
                    )
                file.write(block)
                file.flush()

    @override
    def _fetch(self, url: str) -> Iterator[bytes]:
        return self._read_blocks(url, 0)

    def _read_blocks(self, path: str, offset: int) -> Iterator[bytes]:
        log.debug("Fetching %s from %s at offset %d.", path, self.name, offset)
        try:
            if self._url:
                full_path = f"{self._url.path.rstrip('/')}/{path}"
                yield from self._read_url(self._url._replace(path=full_path).geturl(), offset)
            else:
                yield from self._read_file(Path(self.name) / path, offset)
        except OSError as error:
            raise self._translate_error(error, path) from None

    def _read_file(self, path: Path, offset: int) -> Iterator[bytes]:
        """The directory may be a network mount, which can block like a socket."""
        with self._deadline.call(lambda: path.open("rb", buffering=0)) as file:
            file.seek(offset)
            while block := self._deadline.call(partial(file.read, BLOCK_BYTES)):
                yield block

    def _read_url(self, url: str, offset: int) -> Iterator[bytes]:
        headers = {"User-Agent": "vedette"}
        if offset:
            headers["Range"] = f"bytes={offset}-"
        if self._authorization:
            headers["Authorization"] = self._authorization
        for _ in range(MAX_REDIRECTS + 1):
            with self._client.open(
                "GET", url, self._deadline, headers=headers, read_timeout_s=READ_TIMEOUT_S
            ) as response:
                location = response.headers.get("Location")
                if response.status not in _REDIRECT_STATUSES or not location:
                    yield from self._read_body(response, offset)
                    return
            try:
                url = urljoin(url, location)
            except ValueError:
                raise OSError(errno.EPROTO, "invalid redirect") from None
            headers.pop("Authorization", None)  # the target may be another host
        raise OSError(errno.ELOOP, f"more than {MAX_REDIRECTS} redirects")

    def _read_body(self, response: HttpResponse, offset: int) -> Iterator[bytes]:
        if response.status >= HTTPStatus.MULTIPLE_CHOICES:
            raise _HttpStatusError(response.status)
        with suppress(KeyError, ValueError):
            self.server_time_s = parsedate_to_datetime(response.headers["Date"]).timestamp()
        # A server without range support sends the file from its start.
        skip_bytes = 0 if response.status == HTTPStatus.PARTIAL_CONTENT else offset
        for block in response.blocks:
            if len(block) > skip_bytes:
                yield block[skip_bytes:]
            skip_bytes = max(0, skip_bytes - len(block))

    def _translate_error(self, error: OSError, path: str) -> Exception:
        status = error.status if isinstance(error, _HttpStatusError) else None
        if isinstance(error, FileNotFoundError):
            status = HTTPStatus.NOT_FOUND
        if status in (HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND) and path.endswith(".root.json"):
            return DownloadHTTPError(path, status)  # ends python-tuf's search for a newer root
        if isinstance(error, DeadlineExceededError):
            return UnreachableError(
                f"The download from {self.name} did not end within "
                f"{self._deadline.duration_s:g} s: try again to resume it."
            )
        if isinstance(error, ssl.SSLCertVerificationError):
            cause = error.verify_message.rstrip(".")
            return UnreachableError(
                f"The certificate of {self.name} is not trusted ({cause}): "
                "check the address and this box's clock, or name its authority in SSL_CERT_FILE."
            )
        cause = error.strerror or str(error)
        if status == HTTPStatus.NOT_FOUND:
            cause = "there is no such file"
        elif isinstance(error, TimeoutError):
            cause = f"it stalled for {READ_TIMEOUT_S:g} s"
        return UnreachableError(
            f"Cannot get {path} from {self.name} ({cause}): check the address and the link."
        )


def _check_url(location: str) -> None:
    with suppress(ValueError):
        url = urlsplit(location)
        # An unescaped "/", "?" or "#" in a password moves the rest of it out of the login.
        has_split_login = "@" in url.path + url.query + url.fragment and not url.port
        if url.scheme in ("http", "https") and url.port != 0 and not has_split_login:
            return
    raise InputError(
        "The repository's address cannot be used: give a directory or an http(s) URL, with "
        "any special characters of a password percent-encoded."
    )


def _get_file_size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
