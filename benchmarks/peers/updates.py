"""Signed updates with plain python-tuf. Each side runs the model once before it accepts it.

Usage: updates.py init REPO | publish REPO BUNDLE | update URL ROOT DIRECTORY
"""

import shutil
import sys
import zipfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

NAME = "model.bundle"


def invoke_model(path):
    from ai_edge_litert.interpreter import Interpreter

    with zipfile.ZipFile(path) as bundle:
        name = next(name for name in bundle.namelist() if name.endswith(".tflite"))
        interpreter = Interpreter(model_content=bundle.read(name), num_threads=1)
    interpreter.allocate_tensors()
    interpreter.invoke()


def init_repository(directory):
    from securesystemslib.signer import CryptoSigner
    from tuf.api.metadata import Metadata, Root, Snapshot, Targets, Timestamp

    signer, expires = CryptoSigner.generate_ed25519(), datetime.now(UTC) + timedelta(30)
    Path(directory).mkdir()
    Path(f"{directory}.pem").write_bytes(signer.private_bytes)
    root = Root(expires=expires, consistent_snapshot=False)
    for role in root.roles:
        root.add_key(signer.public_key, role)
    for signed in (root, *(kind(expires=expires) for kind in (Targets, Snapshot, Timestamp))):
        metadata = Metadata(signed)
        metadata.sign(signer)
        metadata.to_file(f"{directory}/{signed.type}.json")


def publish_bundle(directory, bundle):
    from cryptography.hazmat.primitives.serialization import load_pem_private_key
    from securesystemslib.signer import CryptoSigner
    from tuf.api.metadata import Metadata, MetaFile, TargetFile

    invoke_model(bundle)
    signer = CryptoSigner(load_pem_private_key(Path(f"{directory}.pem").read_bytes(), None))
    roles = ("targets", "snapshot", "timestamp")
    targets, snapshot, timestamp = documents = [
        Metadata.from_file(f"{directory}/{role}.json") for role in roles
    ]
    for metadata in documents:
        metadata.signed.version += 1
    targets.signed.targets[NAME] = TargetFile.from_file(
        NAME, shutil.copy(bundle, f"{directory}/{NAME}")
    )
    snapshot.signed.meta["targets.json"] = MetaFile(targets.signed.version)
    timestamp.signed.snapshot_meta = MetaFile(snapshot.signed.version)
    for metadata in documents:
        metadata.sign(signer)
        metadata.to_file(f"{directory}/{metadata.signed.type}.json")


def install_update(url, root, directory):
    from tuf.ngclient import Updater

    Path(directory).mkdir(exist_ok=True)
    updater = Updater(directory, url, directory, url, bootstrap=Path(root).read_bytes())
    target = updater.get_targetinfo(NAME)
    if not updater.find_cached_target(target):
        invoke_model(updater.download_target(target))


COMMANDS = {"init": init_repository, "publish": publish_bundle, "update": install_update}
COMMANDS[sys.argv[1]](*sys.argv[2:])
