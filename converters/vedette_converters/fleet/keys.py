"""The publisher's private keys: PEM files that only their owner can read."""

import os
from pathlib import Path

from cryptography.hazmat.primitives.serialization import load_pem_private_key
from securesystemslib.signer import CryptoSigner, Signer  # type: ignore[attr-defined]

from vedette_hw.errors import InputError

# The TUF roles that each key signs.
KEY_ROLES = {"root": ("root",), "release": ("targets", "snapshot"), "online": ("timestamp",)}


class KeyStore:
    def __init__(self, directory: Path, repository: Path) -> None:
        if directory.resolve().is_relative_to(repository.resolve()):
            raise InputError(
                f"{directory} is inside the repository, which is public: keep the keys elsewhere."
            )
        self.directory = directory

    def create_key(self, name: str) -> Signer:
        signer = CryptoSigner.generate_ed25519()
        self.directory.mkdir(0o700, parents=True, exist_ok=True)
        if not any(self.directory.iterdir()):
            self.directory.chmod(0o700)
        path = self._get_key_path(name, signer.public_key.keyid)
        with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(signer.private_bytes)
            file.flush()
            os.fsync(file.fileno())
        return signer

    def has_key(self, name: str, keyid: str) -> bool:
        return self._get_key_path(name, keyid).exists()

    def load_signer(self, name: str, keyid: str) -> Signer:
        path = self._get_key_path(name, keyid)
        try:
            signer = CryptoSigner(load_pem_private_key(path.read_bytes(), None))
            if signer.public_key.keyid != keyid:
                raise ValueError(f"the key ID is not {keyid}")
        except (OSError, ValueError, TypeError) as error:
            cause = error.strerror if isinstance(error, OSError) else f"it is not key {keyid[:12]}"
            raise InputError(
                f"Cannot use this repository's {name} key {path} ({cause}): "
                "give the --keys directory that holds it."
            ) from None
        if path.stat().st_mode & 0o077:
            raise InputError(f"Others can read the key {path}: run chmod 600 on it.")
        return signer

    def _get_key_path(self, name: str, keyid: str) -> Path:
        return self.directory / f"{name}-{keyid[:12]}.pem"
