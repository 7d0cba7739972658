"""One synchronous connection to an MQTT broker. It does not reconnect: a failure raises."""

import socket
import ssl
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion
from paho.mqtt.reasoncodes import ReasonCode

from vedette_edge.config.sinks import MqttSettings
from vedette_edge.sinks.base import DeliveryError

KEEPALIVE_S = 60
CONNECT_TIMEOUT_S = 15.0
ACK_TIMEOUT_S = 60.0
MAX_IN_FLIGHT_MESSAGES = 100  # unless the broker's Receive Maximum is lower
_UNSUPPORTED_VERSION = 132

type Message = tuple[str, bytes]  # topic, payload


class PublishDeniedError(DeliveryError):
    """The broker answered a PUBLISH with a failure reason code."""


class _ConnectionClosedError(DeliveryError):
    pass


def connect(settings: MqttSettings, client_id: str, will: Message | None = None) -> MqttConnection:
    """Prefer MQTT 5: a 3.1.1 broker acknowledges even messages that its ACL discards."""
    try:
        return MqttConnection(settings, client_id, will, MQTTProtocolVersion.MQTTv5)
    except _ConnectionClosedError:
        return MqttConnection(settings, client_id, will, MQTTProtocolVersion.MQTTv311)


def create_client(
    settings: MqttSettings,
    client_id: str,
    version: MQTTProtocolVersion = MQTTProtocolVersion.MQTTv311,
) -> Client:
    """Create a client, reading the password file and the certificates anew."""
    client = Client(
        CallbackAPIVersion.VERSION2, client_id, protocol=version, reconnect_on_failure=False
    )
    client.connect_timeout = CONNECT_TIMEOUT_S
    if settings.username is not None:
        client.username_pw_set(settings.username, _read_password(settings))
    if settings.uses_tls:
        for path in filter(None, (settings.ca_file, settings.cert_file, settings.key_file)):
            Path(path).open("rb").close()  # OpenSSL's error would not name the unreadable file
        context = ssl.create_default_context(cafile=settings.ca_file)
        if settings.cert_file:
            # With no password given, an encrypted key would prompt on the terminal.
            context.load_cert_chain(settings.cert_file, settings.key_file, password="")
        client.tls_set_context(context)
    return client


def _read_password(settings: MqttSettings) -> str | None:
    if settings.password_file is None:
        return settings.password
    try:
        return Path(settings.password_file).read_text("utf-8-sig").strip("\r\n")
    except UnicodeError:
        raise DeliveryError(f"{settings.password_file} is not UTF-8: save it as that") from None


class MqttConnection:
    def __init__(
        self,
        settings: MqttSettings,
        client_id: str,
        will: Message | None,
        version: MQTTProtocolVersion,
    ) -> None:
        # The callbacks do not refer to self, so a discarded connection frees its sockets at once.
        connacks: list[tuple[ReasonCode, Any]] = []
        acks: dict[int, ReasonCode] = {}
        self._acks = acks
        self._client = client = create_client(settings, client_id, version)
        client.max_inflight_messages = 0
        client.on_connect = lambda _c, _u, _f, code, properties: connacks.append((code, properties))
        client.on_publish = lambda _c, _u, mid, code, _p: acks.update({mid: code})
        client.on_socket_open = _set_tcp_nodelay
        if will:
            client.will_set(*will, qos=1, retain=True)
        client.connect(*settings.address, KEEPALIVE_S)
        self._wait_until(lambda: bool(connacks), CONNECT_TIMEOUT_S)
        code, properties = connacks[0]
        if code.is_failure:
            is_version_error = code.value == _UNSUPPORTED_VERSION
            error_type = _ConnectionClosedError if is_version_error else DeliveryError
            raise error_type(
                f"the broker refuses this box ({code}): check the username and password"
            )
        receive_maximum = getattr(properties, "ReceiveMaximum", MAX_IN_FLIGHT_MESSAGES)
        self._window: int = min(MAX_IN_FLIGHT_MESSAGES, receive_maximum)

    def publish(self, messages: Iterable[Message], *, retain: bool = False) -> Iterator[None]:
        """Publish at QoS 1, and yield once for each PUBACK, in order."""
        # The first is sent alone: some brokers disconnect on a denial, and a reset would hide it.
        window = 1
        in_flight: deque[tuple[int, str]] = deque()
        for topic, payload in messages:
            message_id = self._client.publish(topic, payload, 1, retain).mid
            in_flight.append((message_id, topic))
            if len(in_flight) == window:
                self._wait_for_ack(*in_flight.popleft())
                window = self._window
                yield
        while in_flight:
            self._wait_for_ack(*in_flight.popleft())
            yield

    def keep_alive(self) -> None:
        if self._client.loop(0):
            raise DeliveryError(
                "the connection to the broker is lost: events wait until it is back"
            )

    def close(self) -> None:
        """Send DISCONNECT, so that the broker discards the will."""
        self._client.disconnect()

    def _wait_for_ack(self, message_id: int, topic: str) -> None:
        self._wait_until(lambda: message_id in self._acks, ACK_TIMEOUT_S)
        if (code := self._acks.pop(message_id)).is_failure:
            raise PublishDeniedError(
                f"the broker denies {topic} ({code}): let this user write there"
            )

    def _wait_until(self, is_answered: Callable[[], bool], timeout_s: float) -> None:
        deadline_s = time.monotonic() + timeout_s
        while not is_answered():
            if self._client.loop(1.0) and not is_answered():
                raise _ConnectionClosedError(
                    "the broker hung up: check that it runs, the port, the TLS settings, and that "
                    "no other box has this name"
                )
            if time.monotonic() > deadline_s:
                raise DeliveryError("the broker does not answer: check the port and the network")


def _set_tcp_nodelay(_client: Client, _userdata: Any, connection: Any) -> None:
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
