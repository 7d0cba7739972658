"""A box without sensors, and certificates, for tests of the outputs."""

import ipaddress
import time
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from vedette_edge.config import BoxConfig
from vedette_edge.events import EventFactory, Finding
from vedette_edge.station.box import open_box
from vedette_edge.store.datadir import DataDir


def open_bare_box(directory, **settings):
    return open_box(BoxConfig(box="ridge", **settings), DataDir(directory / "data"))


def publish_events(box, count=1, kind="detection", age_s=0, **fields):
    """Publish `count` events, and return their IDs."""
    factory = EventFactory("ridge", "ear")
    events = [
        factory.create_event(Finding(kind, time.time() - age_s, fields)) for _ in range(count)
    ]
    box.publish_events(events)
    return get_event_ids(events)


def get_event_ids(events):
    return list(dict.fromkeys(event["id"] for event in events))


def get_fault_reasons(box):
    return [event["reason"] for event in box.get_recent_events() if event["kind"] == "fault"]


def create_certificate(directory, name, valid_from_days=-1):
    """Write a self-signed certificate for loopback. Return its path and its key's path."""
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    start = datetime.now(UTC) + timedelta(days=valid_from_days)
    address = x509.IPAddress(ipaddress.ip_address("127.0.0.1"))
    certificate = (
        x509.CertificateBuilder(subject, subject, key.public_key(), 1, start, start + timedelta(9))
        .add_extension(x509.SubjectAlternativeName([address]), critical=False)
        .sign(key, hashes.SHA256())
    )
    cert_file, key_file, pem = (
        directory / f"{name}.crt",
        directory / f"{name}.key",
        serialization.Encoding.PEM,
    )
    cert_file.write_bytes(certificate.public_bytes(pem))
    key_file.write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return str(cert_file), str(key_file)
