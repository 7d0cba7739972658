"""The `[web]` table of a config."""

import ipaddress
from pathlib import Path
from typing import Annotated

import msgspec

from vedette_hw.errors import InputError
from vedette_hw.util.paths import InputFile

TOKEN_LENGTH_RANGE = range(16, 257)


class WebSettings(msgspec.Struct, frozen=True, kw_only=True):
    enabled: bool = True
    host: str = "127.0.0.1"
    port: Annotated[int, msgspec.Meta(ge=0, le=65535)] | None = None  # 0 selects a free port
    token: str | None = None
    token_file: InputFile | None = None

    def __post_init__(self) -> None:
        has_token = [self.token is not None, self.token_file is not None]
        if all(has_token):
            raise ValueError("give token or token_file, not both")
        if self.enabled and not is_loopback(self.host) and not any(has_token):
            raise ValueError(
                f"other computers could reach the page on {self.host!r}, so set token_file or token"
            )

    def read_token(self) -> str | None:
        token = self.token
        if self.token_file is not None:
            try:
                with Path(self.token_file).open(encoding="utf-8-sig", errors="replace") as file:
                    token = file.read(4 * TOKEN_LENGTH_RANGE.stop)
            except OSError as error:
                raise InputError(
                    f"Cannot read the token_file {self.token_file} ({error.strerror}): check its "
                    "path and permissions."
                ) from error
        if token is None:
            return None
        token = token.strip()
        if len(token) not in TOKEN_LENGTH_RANGE or not (token.isascii() and token.isprintable()):
            raise InputError(
                "The token of [web] must be one line of 16 to 256 ASCII characters: make one "
                "with `openssl rand -hex 16`."
            )
        return token


def is_loopback(host: str) -> bool:
    """Decide without DNS, whose answer the owner of the name controls."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
