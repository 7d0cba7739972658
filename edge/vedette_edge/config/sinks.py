"""The tables of the outputs. Errors quote no value that may be a secret."""

import difflib
import re
from typing import Annotated
from urllib.parse import urlsplit

import msgspec

from vedette_edge.events import EventKind
from vedette_hw.util.paths import InputFile

_TOPIC_PATTERN = r"\A[^+#$/\x00]([^+#\x00]{0,200}[^+#/\x00])?\Z"
_TOPIC_RULE = "a topic is short, has no + or #, no $ at its start, and no / at either end"
type Topic = Annotated[str, msgspec.Meta(pattern=_TOPIC_PATTERN, description=_TOPIC_RULE)]

MQTT_PORT = 1883
MQTT_TLS_PORT = 8883
_MIN_TYPO_SIMILARITY = 0.8


class MqttSettings(msgspec.Struct, frozen=True, kw_only=True):
    host: str
    port: Annotated[int, msgspec.Meta(gt=0, lt=65536)] | None = None
    topic: Topic = "vedette"
    client_id: str | None = None
    username: str | None = None
    password: str | None = None
    password_file: InputFile | None = None
    tls: bool | None = None
    ca_file: InputFile | None = None
    cert_file: InputFile | None = None
    key_file: InputFile | None = None
    home_assistant: bool = False
    discovery_prefix: Topic = "homeassistant"

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[\w.-]+|[0-9a-fA-F]*:[0-9a-fA-F]*:[\w:.%]*", self.host):
            raise ValueError("host must be a bare name or address; set port and username by key")
        if self.password is not None and self.password_file:
            raise ValueError("give password or password_file, not both")
        if (self.password is not None or self.password_file) and self.username is None:
            raise ValueError("a password needs a username")
        if self.key_file and not self.cert_file:
            raise ValueError("key_file needs cert_file")
        if self.tls is False and (self.ca_file or self.cert_file):
            raise ValueError("certificates need tls = true")

    @property
    def uses_tls(self) -> bool:
        is_implied = bool(self.ca_file or self.cert_file) or self.port == MQTT_TLS_PORT
        return is_implied if self.tls is None else self.tls

    @property
    def address(self) -> tuple[str, int]:
        return self.host, self.port or (MQTT_TLS_PORT if self.uses_tls else MQTT_PORT)


class WebhookSettings(msgspec.Struct, frozen=True, kw_only=True):
    url: str
    kinds: tuple[str, ...] = (
        EventKind.DETECTION,
        EventKind.IDENTIFICATION,
        EventKind.ALARM,
        EventKind.FAULT,
        EventKind.RECOVERY,
        EventKind.UPDATE,
    )
    headers: dict[str, str] = {}
    ca_file: InputFile | None = None
    timeout_s: Annotated[float, msgspec.Meta(gt=0, le=600)] = 10  # for one whole request

    def __post_init__(self) -> None:
        msgspec.structs.force_setattr(self, "kinds", tuple(map(normalize_event_kind, self.kinds)))
        if not _is_http_url(self.url):
            raise ValueError("url must be an http:// or https:// URL in ASCII, with no spaces")
        for name, value in self.headers.items():
            if not re.fullmatch(r"[\w-]+", name, re.ASCII) or not re.fullmatch("[ -~]*", value):
                raise ValueError("a header must be a name and one line of printable ASCII")


class NotificationSettings(msgspec.Struct, frozen=True, kw_only=True):
    url: str
    kinds: tuple[str, ...] = (EventKind.ALARM, EventKind.FAULT, EventKind.RECOVERY)
    picture: bool = True
    timeout_s: Annotated[float, msgspec.Meta(gt=0, le=120)] = 30  # for one whole message

    def __post_init__(self) -> None:
        from vedette_edge.config.notification_service import load_notification_service

        msgspec.structs.force_setattr(self, "kinds", tuple(map(normalize_event_kind, self.kinds)))
        load_notification_service(self.url)


def normalize_event_kind(text: str) -> str:
    """Return a built-in kind, matched case-insensitively, or else `text` as a plug-in's kind.

    Raises:
        ValueError: `text` is not a word, or is so similar to a built-in kind that it is a typo.
    """
    if text.lower() in EventKind:
        return text.lower()
    if similar := difflib.get_close_matches(text.lower(), EventKind, 1, _MIN_TYPO_SIMILARITY):
        raise ValueError(f"there is no event kind {text!r}: write '{similar[0]}'")
    if not re.fullmatch(r"[\w.-]+", text):
        raise ValueError(f"there is no event kind {text[:40]!r}: use {', '.join(EventKind)}")
    return text


def _is_http_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        has_address = bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
    return has_address and parts.scheme in ("http", "https") and bool(re.fullmatch("[!-~]+", url))
