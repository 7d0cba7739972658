"""Remove passwords and tokens from data that leaves the box."""

import re
from typing import Any

import msgspec

REDACTED = "***"
_SECRET_KEY = re.compile(r"(?!.*_file$).*(password|token|secret|username)|url$|headers$")
_URL_LOGIN = re.compile(r"(?<=://)[^/\s]*@")
_URL_QUERY = re.compile(r"(://[^?\s]{0,2000}\?)[^\s\"']+")


def redact_credentials(value: Any) -> Any:
    """Return JSON-like data with the userinfo and the query of each URL redacted."""
    if isinstance(value, dict):
        return {key: redact_credentials(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [redact_credentials(item) for item in value]
    if isinstance(value, str) and "://" in value:
        return _URL_QUERY.sub(rf"\1{REDACTED}", _URL_LOGIN.sub(f"{REDACTED}@", value))
    return value


def redact_config(config: msgspec.Struct) -> Any:
    """Return a `BoxConfig` as JSON-like data with no secret in it."""
    table = _redact_secret_keys(msgspec.to_builtins(config))
    for key in ("alarm_command", "fault_command"):
        if command := table[key]:  # its arguments may hold a token
            table[key] = [command[0].partition(" ")[0], REDACTED]
    return redact_credentials(table)


def _redact_secret_keys(value: Any) -> Any:
    if isinstance(value, dict):
        return {
            key: REDACTED if item and _SECRET_KEY.match(key) else _redact_secret_keys(item)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [_redact_secret_keys(item) for item in value]
    return value
