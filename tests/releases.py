"""A publisher, a web server and box fixtures for the update tests."""

import functools
import http.server
import os
import pickle
import signal
import ssl
import tempfile
import threading
import traceback
import warnings
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from types import SimpleNamespace

import msgspec
import pytest

from vedette_converters.fleet import releases
from vedette_converters.fleet.repository import Repository
from vedette_edge.bundle import load_bundle, pack_bundle
from vedette_edge.config.updates import UpdateSettings
from vedette_edge.models import validation
from vedette_edge.models.selection import ModelSelector
from vedette_edge.models.slot import ModelSlot
from vedette_edge.store.datadir import DataDir
from vedette_edge.store.sensor_state import SensorState
from vedette_edge.updates.client import UpdateClient
from vedette_hw.errors import VedetteError
from vedette_hw.signal import join_chunks
from vedette_hw.util.plugins import load_plugin
from vedette_hw.util.subprocess_worker import WorkerCrashError

load_builtin = functools.cache(load_bundle)


def make_bundle(version, application="gas", **changes):
    bundle = load_builtin(application)
    manifest = msgspec.structs.replace(bundle.manifest, name="m", version=str(version), **changes)
    return replace(bundle, manifest=manifest)


@functools.cache
def simulate_signal(application, duration_s):
    chunks, row_count = [], 0
    for chunk in load_plugin("simulator", application).chunks(0):
        chunks.append(chunk)
        if (row_count := row_count + len(chunk)) >= duration_s * chunk.spec.rate_hz:
            return join_chunks(chunks)
    raise AssertionError(f"the {application} simulator ended after {row_count} rows")


def run_forked(job):
    """Run `job` in a fork of this process, and return its exit status and result."""
    with tempfile.TemporaryFile() as result, warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # forking beside a server's thread
        if (child := os.fork()) == 0:
            try:
                os.write(result.fileno(), pickle.dumps(job()))
                os._exit(0)
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(1)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        result.seek(0)
        return status, pickle.load(result) if status == 0 else None


class _ForkingWorker(AbstractContextManager):
    def __init__(self, limits):
        self._limits = limits

    def __exit__(self, *_):
        pass

    def call_function(self, function, *args):
        def call_with_timeout():
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(self._limits.timeout_s)
            return function(*args)

        status, result = run_forked(call_with_timeout)
        if status:
            raise WorkerCrashError(status)
        return result


def patch_validation_to_fork(monkeypatch):
    """Validate in a fork, which inherits patches and avoids the start-up of an interpreter."""
    monkeypatch.setattr(validation, "SubprocessWorker", _ForkingWorker)


class Publisher:
    """Signs any content without validating it, unlike `edge-fleet publish`."""

    def __init__(self, directory, **options):
        self.directory, self.keys = directory / "repo", directory / "keys"
        self.repository = Repository(self.directory, self.keys, **options)
        self.repository.init_metadata()
        self.root = self.repository.first_root

    def publish(self, bundle, percent=100, channel="default"):
        is_packed = isinstance(bundle, bytes)
        content, title = (bundle, "m@raw") if is_packed else (pack_bundle(bundle), bundle.title)
        release = self.repository.add_bundle(content, title)
        self.repository.edit_channel(
            channel, lambda old: releases.publish_release(old, release, percent)
        )
        return self.directory / release.path


class BoxFixture:
    """A box's data directory and its update client."""

    def __init__(self, directory, source, root, name="ridge", signal=None, **settings):
        self.data, self.name = DataDir(directory / name), name
        self.slot = ModelSlot(self.data.root, "sensor")
        self.settings = UpdateSettings(repository=str(source), root=str(root), **settings)
        if signal:
            SensorState(self.data, "sensor").save_last_input(signal)

    def update(self, again=False, is_manual=True, allows_reduction=False, **changes):
        settings = msgspec.structs.replace(self.settings, **changes)
        setup = SensorState(self.data, "sensor").load_setup()
        client = UpdateClient(self.data, self.name, "sensor", self.slot, settings, setup)
        return client.update(is_manual=is_manual, again=again, allows_reduction=allows_reduction)

    def load_active_title(self):
        """Return the title of the model that the box would load and verify at start."""
        selector = ModelSelector(None, ModelSlot(self.data.root, "sensor"))
        assert selector.drain_errors() == []
        return selector.preferred and selector.preferred.title


class _Handler(http.server.SimpleHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.path, dict(self.headers)))
        with suppress(ConnectionError):
            if self.server.hook is None or not self.server.hook(self):
                super().do_GET()

    def log_message(self, *_):
        pass


@contextmanager
def serve_directory(directory, certificate=None):
    """Serve files on loopback, unless `server.hook(request)` responds and returns True."""
    handler = functools.partial(_Handler, directory=directory)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        if certificate:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            context.load_cert_chain(*certificate)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        server.url = f"{'https' if certificate else 'http'}://127.0.0.1:{server.server_port}"
        server.hook, server.requests, server.closing = None, [], threading.Event()
        thread = threading.Thread(target=server.serve_forever, args=(0.02,))
        thread.start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()
            thread.join()


@contextmanager
def serve_deployment(tmp_path, monkeypatch):
    """Yield a served repository, and a box that has sensor signal and runs m@1."""
    patch_validation_to_fork(monkeypatch)
    publisher = Publisher(tmp_path)
    publisher.publish(make_bundle(1))
    with serve_directory(publisher.directory) as server:
        box = BoxFixture(tmp_path, server.url, publisher.root, signal=simulate_signal("gas", 60))
        assert box.update() == "Installed m@1."

        def assert_refused(cause, **changes):
            with pytest.raises(VedetteError, match=cause) as refusal:
                box.update(**changes)
            assert box.load_active_title() == "m@1"
            return str(refusal.value)

        yield SimpleNamespace(
            box=box, publisher=publisher, server=server, assert_refused=assert_refused
        )
