"""Token authentication, and protection from cross-origin requests and DNS rebinding.

The page sends the token in a header, because a cookie would go to every port of the host.
"""

import hmac
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from vedette_edge.config.web import is_loopback

_RESPONSE_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "cross-origin-resource-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "x-frame-options": "DENY",
    "referrer-policy": "same-origin",
}
_PUBLIC_HEADERS = Headers({**_RESPONSE_HEADERS, "cache-control": "no-cache"}).raw
_PRIVATE_HEADERS = Headers({**_RESPONSE_HEADERS, "cache-control": "no-store"}).raw


class AuthMiddleware:
    def __init__(self, application: ASGIApp, token: str | None) -> None:
        self._application, self._token = application, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # The page's own files are the same on every box, and hold the form for the token.
        is_public = scope["path"] == "/" or scope["path"].startswith("/static/")

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                extra_headers = _PUBLIC_HEADERS if is_public else _PRIVATE_HEADERS
                message["headers"] = [*message["headers"], *extra_headers]
            await send(message)

        error_response = self._check_request(scope, is_public)
        await (error_response or self._application)(scope, receive, send_with_headers)

    def _check_request(self, scope: Scope, is_public: bool) -> Response | None:
        headers = Headers(scope=scope)
        # DNS rebinding: a site can resolve its own name to this host, but cannot obtain a token.
        if self._token is None and not _is_loopback_host_header(headers.get("host", "")):
            message = "Open this page as localhost, or set a token under [web] to use another name."
            return PlainTextResponse(message, 403)
        is_navigation = scope["path"] == "/" and headers.get("sec-fetch-dest") == "document"
        if _is_cross_origin(headers) and not is_navigation:
            return PlainTextResponse("Another site may not use this box.", 403)
        if self._token is not None and not is_public:
            scheme, _, credentials = headers.get("authorization", "").partition(" ")
            is_match = hmac.compare_digest(credentials.strip().encode(), self._token.encode())
            if not (is_match and scheme.lower() == "bearer"):
                message = "Send the token of [web] as `Authorization: Bearer TOKEN`."
                return PlainTextResponse(message, 401, {"www-authenticate": "Bearer"})
        return None


def _is_loopback_host_header(host_and_port: str) -> bool:
    try:
        return is_loopback(urlsplit(f"//{host_and_port}").hostname or "")
    except ValueError:
        return False


def _is_cross_origin(headers: Headers) -> bool:
    """Browsers send Fetch Metadata only to loopback and over HTTPS; otherwise use Origin."""
    if site := headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    host = headers.get("host")
    return headers.get("origin") not in (None, f"http://{host}", f"https://{host}")
