"""A real mosquitto on a free loopback port, which a test can stop and start."""

import json
import os
import pwd
import shutil
import socket
import subprocess
import threading
import uuid
from contextlib import contextmanager

from paho.mqtt.client import CallbackAPIVersion, Client

from support import skip_or_fail, wait_until

HOST = "127.0.0.1"


def find_free_port():
    with socket.create_server((HOST, 0)) as probe:
        return probe.getsockname()[1]


class Broker:
    """A context manager. Sessions and retained messages persist across `stop` and `start`.

    `port` allows anonymous clients. The mosquitto.conf lines `restricted_config` apply to a second
    listener, on `restricted_port`.
    """

    def __init__(self, directory, restricted_config=()):
        search_path = f"{os.environ['PATH']}:/usr/sbin"
        self._program = shutil.which("mosquitto", path=search_path) or skip_or_fail(
            "needs mosquitto"
        )
        self.host, self.port, self.restricted_port = HOST, find_free_port(), find_free_port()
        self._directory = directory / f"broker-{self.port}"
        self._directory.mkdir()
        lines = [
            f"user {pwd.getpwuid(os.getuid()).pw_name}",
            "per_listener_settings true",
            "persistence true",
            f"persistence_location {self._directory}/",
            "max_queued_messages 0",
            "set_tcp_nodelay true",
            f"listener {self.port} {HOST}",
            "allow_anonymous true",
            *(
                [f"listener {self.restricted_port} {HOST}", *restricted_config]
                if restricted_config
                else []
            ),
        ]
        (self._directory / "mosquitto.conf").write_text("\n".join(lines) + "\n")
        self._process = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    @property
    def toml(self):
        """The `[mqtt]` table for this broker."""
        return f'[mqtt]\nhost = "{HOST}"\nport = {self.port}\n'

    def start(self):
        log = self._directory / "log"
        with log.open("w") as file:
            command = [self._program, "-c", self._directory / "mosquitto.conf"]
            self._process = subprocess.Popen(command, stdout=file, stderr=file)
        wait_until(lambda: " running" in log.read_text() or self._process.poll() is not None)
        assert self._process.poll() is None, log.read_text()

    def stop(self):
        self._process.terminate()
        self._process.wait()

    @contextmanager
    def subscribe(self, topic="#"):
        """Subscribe with a persistent session, which misses nothing when the broker restarts."""
        received, subscribed = ReceivedMessages(), threading.Event()
        client = Client(CallbackAPIVersion.VERSION2, uuid.uuid4().hex, clean_session=False)
        client.on_message = lambda _c, _u, message: received.messages.append(message)
        client.on_subscribe = lambda *_: subscribed.set()
        client.reconnect_delay_set(1, 1)
        client.connect(HOST, self.port)
        client.subscribe(topic, qos=1)
        client.loop_start()
        try:
            wait_until(subscribed.is_set)
            yield received
        finally:
            client.disconnect()
            client.loop_stop()


class ReceivedMessages:
    def __init__(self):
        self.messages = []

    def get_events(self, kind=None):
        """Return the events in order of arrival, including duplicates."""
        events = [json.loads(m.payload) for m in list(self.messages) if "/events/" in m.topic]
        return [event for event in events if kind in (None, event["kind"])]

    def get_last_payload(self, topic):
        return next((m.payload for m in reversed(list(self.messages)) if m.topic == topic), None)
