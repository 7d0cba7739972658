"""A TUF repository in a directory. A change adds files, and `timestamp.json` commits it."""

import hashlib
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import msgspec
from securesystemslib.signer import Signer  # type: ignore[attr-defined]
from tuf.api.exceptions import RepositoryError
from tuf.api.metadata import (  # type: ignore[attr-defined]
    Metadata,
    MetaFile,
    Root,
    Snapshot,
    TargetFile,
    Targets,
    Timestamp,
)

from vedette_converters.fleet.keys import KEY_ROLES, KeyStore
from vedette_edge.updates.channel import (
    SIGNED_AT,
    Channel,
    Release,
    get_channel_path,
    parse_channel,
)
from vedette_hw.errors import InputError, VedetteError
from vedette_hw.util.files import lock_directory, write_durably

TIMESTAMP_VALID_DAYS = 30.0  # bounds the duration of a freeze attack
METADATA_VALID_DAYS = 3650.0  # of the other roles
ROOT_WARNING_DAYS = 180

log = logging.getLogger(__name__)


class Repository:
    def __init__(self, directory: Path, keys: Path | None = None, valid_days: float | None = None):
        """Without `valid_days`, a new timestamp is valid for as long as the previous one was."""
        self.directory, self._metadata = directory, directory / "metadata"
        self.first_root = self._metadata / "1.root.json"
        self._keys = KeyStore(keys, directory) if keys else None
        self._valid_days = valid_days

    def init_metadata(self) -> None:
        with lock_directory(self.directory):
            if self.first_root.exists():
                raise InputError(f"{self.directory} is a repository already: publish to it.")
            root = Root(expires=_compute_expiry(METADATA_VALID_DAYS))
            signers = {name: [self._create_key(root, name)] for name in KEY_ROLES}
            self._write_targets(Targets(), None, None, signers)
            self._write_root(root, signers["root"])

    def read_channels(self) -> dict[str, Channel]:
        """Return the channels for display. Their signatures are not verified."""
        with self._lock_and_load_root():
            targets = self._read_latest_metadata(None)[0].targets
            suffix = get_channel_path("")
            return {
                path.removesuffix(suffix): self._read_channel(targets[path]) for path in targets
            }

    def check_keys(self) -> None:
        """Raise `InputError` unless the release and online keys are usable."""
        with self._lock_and_load_root() as root:
            self._load_release_signers(root)

    def add_bundle(self, content: bytes, title: str) -> Release:
        release = Release(hashlib.sha256(content).hexdigest(), len(content), title)
        with self._lock_and_load_root():
            write_durably(self.directory / release.path, content)
        return release

    def edit_channel(self, name: str, edit: Callable[[Channel], Channel]) -> Channel:
        with self._lock_and_load_root() as root:
            signers = self._load_release_signers(root)
            targets, snapshot, timestamp = self._read_latest_metadata(root)
            path = get_channel_path(name)
            previous = targets.targets.get(path)
            channel = edit(self._read_channel(previous) if previous else Channel())
            content = msgspec.json.encode(channel)
            target = targets.targets[path] = TargetFile.from_data(path, content, ["sha256"])
            write_durably(self._get_target_path(target), content)
            targets.version += 1
            self._write_targets(targets, snapshot, timestamp, signers)
        return channel

    def refresh_timestamp(self) -> datetime:
        with self._lock_and_load_root() as root:
            signer = self._load_signer(root, "online")
            timestamp = self._read_metadata("timestamp.json", root)
            if root.expires < _compute_expiry(ROOT_WARNING_DAYS):
                log.warning("The root expires on %s: run edge-fleet rotate.", root.expires.date())
            return self._write_timestamp(timestamp.snapshot_meta, timestamp, [signer])

    def rotate_keys(self, names: Sequence[str]) -> None:
        """Old and new keys both sign, so the repository is valid before and after the new root."""
        with self._lock_and_load_root() as root:
            signers = {"root": [self._load_signer(root, "root")], "release": [], "online": []}
            targets, snapshot, timestamp = self._read_latest_metadata(root)
            for name in ("release", "online"):
                if name not in names or self._required_keys.has_key(name, _get_keyid(root, name)):
                    signers[name].append(self._load_signer(root, name))
            for name in names:
                for role in KEY_ROLES[name]:
                    root.revoke_key(root.roles[role].keyids[0], role)
                signers[name].append(self._create_key(root, name))
            targets.version += 1
            self._write_targets(targets, snapshot, timestamp, signers)
            root.version, root.expires = root.version + 1, _compute_expiry(METADATA_VALID_DAYS)
            self._write_root(root, signers["root"])

    @contextmanager
    def _lock_and_load_root(self) -> Iterator[Root]:
        """Lock the repository, and yield its newest root after verifying the chain of roots."""
        if not self.first_root.exists():
            raise InputError(f"{self.directory} is not a repository: run edge-fleet init.")
        with lock_directory(self.directory):
            try:
                root: Root = self._read_metadata(self.first_root.name, None)
                while (self._metadata / (name := f"{root.version + 1}.root.json")).exists():
                    newer = self._read_metadata(name, root)
                    if newer.version != root.version + 1:
                        raise RepositoryError(f"{name} has version {newer.version}")
                    root = newer
                yield root
            except (RepositoryError, FileNotFoundError) as error:
                raise VedetteError(
                    f"{self.directory} is damaged or was changed ({error}): restore it from a copy."
                ) from error

    def _read_metadata(self, name: str, root: Root | None) -> Any:
        """Verify against `root`, if given: the directory may be on an untrusted server."""
        metadata: Metadata[Any] = Metadata.from_bytes((self._metadata / name).read_bytes())
        role = name.split(".")[-2]
        if metadata.signed.type != role:
            raise RepositoryError(f"{name} has the role {metadata.signed.type}, not {role}")
        if root:
            root.verify_delegate(role, metadata.signed_bytes, metadata.signatures)
        return metadata.signed

    def _read_latest_metadata(self, root: Root | None) -> tuple[Targets, Snapshot, Timestamp]:
        timestamp = self._read_metadata("timestamp.json", root)
        snapshot = self._read_metadata(f"{timestamp.snapshot_meta.version}.snapshot.json", root)
        targets = self._read_metadata(f"{snapshot.meta['targets.json'].version}.targets.json", root)
        return targets, snapshot, timestamp

    def _read_channel(self, target: TargetFile) -> Channel:
        content = self._get_target_path(target).read_bytes()
        target.verify_length_and_hashes(content)
        return parse_channel(content)

    def _get_target_path(self, target: TargetFile) -> Path:
        return self.directory / "targets" / str(target.get_prefixed_paths()[0])

    def _write_targets(
        self,
        targets: Targets,
        snapshot: Snapshot | None,
        timestamp: Timestamp | None,
        signers: dict[str, list[Signer]],
    ) -> None:
        targets.expires = _compute_expiry(METADATA_VALID_DAYS)
        self._sign_and_save(f"{targets.version}.targets.json", targets, signers["release"])
        version = snapshot.version + 1 if snapshot else 1
        meta = {"targets.json": MetaFile(targets.version)}
        snapshot = Snapshot(version, expires=targets.expires, meta=meta)
        self._sign_and_save(f"{version}.snapshot.json", snapshot, signers["release"])
        self._write_timestamp(MetaFile(version), timestamp, signers["online"])

    def _write_timestamp(
        self, snapshot: MetaFile, last: Timestamp | None, signers: list[Signer]
    ) -> datetime:
        days = last.unrecognized_fields["valid_days"] if last else TIMESTAMP_VALID_DAYS
        days = self._valid_days or float(days)
        timestamp = Timestamp(
            last.version + 1 if last else 1, None, _compute_expiry(days), snapshot
        )
        # Canonical JSON has no floats.
        timestamp.unrecognized_fields = {SIGNED_AT: int(time.time()), "valid_days": str(days)}
        self._sign_and_save("timestamp.json", timestamp, signers)
        return timestamp.expires

    def _write_root(self, root: Root, signers: list[Signer]) -> None:
        root.unrecognized_fields[SIGNED_AT] = int(time.time())
        self._sign_and_save(f"{root.version}.root.json", root, signers)

    def _sign_and_save(self, name: str, signed: Any, signers: list[Signer]) -> None:
        metadata = Metadata(signed)
        for signer in signers:
            metadata.sign(signer, append=True)
        write_durably(self._metadata / name, metadata.to_bytes())

    @property
    def _required_keys(self) -> KeyStore:
        if self._keys is None:
            raise InputError("Give the directory of the signing keys, with --keys.")
        return self._keys

    def _load_signer(self, root: Root, name: str) -> Signer:
        signer = self._required_keys.load_signer(name, _get_keyid(root, name))
        # The root must name only this key, or `_read_metadata` would accept another's signature.
        for role in KEY_ROLES[name]:
            key = root.keys[signer.public_key.keyid]
            if root.roles[role].keyids != [key.keyid] or key != signer.public_key:
                raise RepositoryError(f"the root names a foreign key for {role}")
        return signer

    def _load_release_signers(self, root: Root) -> dict[str, list[Signer]]:
        return {name: [self._load_signer(root, name)] for name in ("release", "online")}

    def _create_key(self, root: Root, name: str) -> Signer:
        signer = self._required_keys.create_key(name)
        for role in KEY_ROLES[name]:
            root.add_key(signer.public_key, role)
        return signer


def _get_keyid(root: Root, name: str) -> str:
    return root.roles[KEY_ROLES[name][0]].keyids[0]


def _compute_expiry(days: float) -> datetime:
    return datetime.now(UTC).replace(microsecond=0) + timedelta(days=days)
