"""Downloads from a real web server: deadlines, resumption, redirects and credentials."""

import pytest

from outputs_support import create_certificate
from releases import (
    make_bundle,
    serve_deployment,
    serve_directory,
)
from vedette_edge.updates import fetch


@pytest.fixture
def deployment(tmp_path, monkeypatch):
    with serve_deployment(tmp_path, monkeypatch) as deployment:
        yield deployment


def send_headers(request, status=200, length=None):
    request.send_response(status)
    if length:
        request.send_header("Content-Length", length)
    request.end_headers()


@pytest.mark.parametrize("suffix", [".bundle", "timestamp.json"])
@pytest.mark.parametrize("mode", ["endless", "stalled", "trickling"])
def test_endless_download_is_aborted(deployment, monkeypatch, suffix, mode):
    def respond(request):
        if not request.path.endswith(suffix):
            return False
        send_headers(request)
        while not deployment.server.closing.wait(0 if mode == "endless" else 0.05):
            request.wfile.write({"endless": bytes(9999), "stalled": b"", "trickling": b" "}[mode])
        return True

    deployment.publisher.publish(make_bundle(2))
    deployment.server.hook = respond
    if mode == "stalled":
        monkeypatch.setattr(fetch, "READ_TIMEOUT_S", 1)
    cause = {"endless": "longer than|exceeding", "stalled": "stalled", "trickling": "did not end"}
    deployment.assert_refused(cause[mode], deadline_s=1 if mode == "trickling" else 600)


@pytest.mark.parametrize("supports_ranges", [True, False])
def test_interrupted_download_is_resumed(deployment, supports_ranges):
    content = deployment.publisher.publish(make_bundle(2)).read_bytes()
    half, offsets = len(content) // 2, []

    def respond(request):
        if not request.path.endswith(".bundle"):
            return False
        offsets.append(start := int(request.headers.get("Range", "bytes=0-")[6:-1]))
        if len(offsets) == 1:
            send_headers(request, length=len(content))
            request.wfile.write(content[:half])
        elif len(offsets) == 2:
            request.send_error(503)
        elif supports_ranges:
            send_headers(request, 206, len(content) - start)
            request.wfile.write(content[start:])
        return len(offsets) < 3 or supports_ranges

    deployment.server.hook = respond
    deployment.assert_refused("503")
    assert deployment.box.update() == "Installed m@2."
    assert offsets == [0, half, half]


def test_redirect_is_followed_without_credentials(deployment):
    def redirect(request, base_url):
        request.send_response(302)
        request.send_header("Location", base_url + request.path)
        request.end_headers()
        return True

    deployment.publisher.publish(make_bundle(2))
    with serve_directory(deployment.publisher.directory) as front:
        url = front.url.replace("//", "//ann:secret@")
        front.hook = lambda request: redirect(request, front.url)
        deployment.assert_refused("more than 10 redirects", repository=url)
        front.hook = lambda request: redirect(request, deployment.server.url)
        assert deployment.box.update(repository=url) == "Installed m@2."
        assert "Authorization" in front.requests[-1][1]
    assert not any("Authorization" in headers for _, headers in deployment.server.requests)


def test_credentials_are_sent_but_never_reported(deployment):
    url = deployment.server.url.replace("//", "//ann:s3%40cret@") + "?token=s3cret"
    assert deployment.box.update(repository=url) == "Up to date with m@1."
    path, headers = deployment.server.requests[-1]
    assert path.endswith("timestamp.json?token=s3cret")
    assert headers["Authorization"] == "Basic YW5uOnMzQGNyZXQ="
    deployment.server.hook = lambda request: request.send_error(401) or True
    assert "cret" not in deployment.assert_refused("401", repository=url)
    assert "cret" not in deployment.assert_refused(
        "address", repository=url.replace("s3%40", "s3/")
    )
    assert "cret" not in deployment.assert_refused("Cannot get", repository=url + " x")


def test_https_requires_trusted_certificate(deployment, tmp_path, monkeypatch):
    deployment.publisher.publish(make_bundle(2))
    certificate = create_certificate(tmp_path, "repository")
    with serve_directory(deployment.publisher.directory, certificate) as server:
        deployment.assert_refused(
            "certificate .* is not trusted.*SSL_CERT_FILE", repository=server.url
        )
        assert not server.requests
        monkeypatch.setenv("SSL_CERT_FILE", certificate[0])
        assert deployment.box.update(repository=server.url) == "Installed m@2."
        assert any(path.endswith(".bundle") for path, _ in server.requests)
