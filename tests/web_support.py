"""Helpers for tests of the web page."""

import http.client
import json
import re
from types import SimpleNamespace


def parse_logged_port(log):
    match = re.search(r"The web page is at http://127\.0\.0\.1:(\d+)/", log)
    return match and int(match[1])


def send_request(port, path, method="GET", body=None, **headers):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=120)
    try:
        header_values = {name.replace("_", "-"): value for name, value in headers.items()}
        connection.request(method, path, body, header_values)
        response = connection.getresponse()
        text = response.read().decode()
    finally:
        connection.close()
    data = json.loads(text) if response.headers["content-type"] == "application/json" else None
    return SimpleNamespace(status=response.status, headers=response.headers, text=text, json=data)
