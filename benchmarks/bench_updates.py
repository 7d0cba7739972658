"""Publishing a model and installing it over HTTP, compared with peer python-tuf.

Our side also runs the bundle's known answers through the box's stages, in a child process.
"""

import shutil
import sys
import tempfile
import zipfile
from functools import partial
from pathlib import Path

import numpy as np

from harness import (
    COMMAND,
    Bound,
    Row,
    build_command,
    build_peer_command,
    get_cpu_s,
    make_sizes,
    measure_commands,
)
from vedette_edge.models.validation import ValidationRequest, validate_bundle
from vedette_hw.util.plugins import load_plugin

PEER = "python-tuf, LiteRT"


def measure_rows():
    sys.path.append(str(Path(__file__).parent.parent / "tests"))
    from releases import serve_directory

    with tempfile.TemporaryDirectory() as name, serve_directory(name) as server:
        directory, peer = Path(name), partial(build_peer_command, "updates.py")
        run = partial(measure_commands, cwd=directory, rounds=2)
        fleet = partial(build_command, "edge-fleet")
        run(fleet("init", "ours", "--keys", "keys"), peer("init", "theirs"), rounds=1)
        source_flags = ("--from", f"{server.url}/ours", "--root", "ours/metadata/1.root.json")
        updates = (
            build_command("edge-ctl", "update", *source_flags, "--data-dir", "boxes/ours"),
            peer("update", f"{server.url}/theirs/", "theirs/root.json", "boxes/theirs"),
        )

        def reset_boxes():
            shutil.rmtree(directory / "boxes", ignore_errors=True)
            (directory / "boxes").mkdir()

        for size in make_sizes(100, 1000, "kB"):
            bundle = _create_padded_bundle(directory / "model.bundle", 1000 * size.count)
            publish = fleet("publish", "ours", bundle, "--keys", "keys")
            costs = run(publish, peer("publish", "theirs", bundle))
            start_s = get_cpu_s()
            validate_bundle(ValidationRequest(bundle, "model"))
            validation = "our validation", get_cpu_s() - start_s
            yield _create_row("edge-fleet publish", PEER, costs, size, *validation)
            yield _create_row(
                "edge-ctl update", PEER, run(*updates, before=reset_boxes), size, *validation
            )
            run(*updates, rounds=1)
            for box in (directory / "boxes").iterdir():
                assert [path.read_bytes() for path in box.rglob("*.bundle")] == [
                    bundle.read_bytes()
                ]
            *costs, floor = run(*updates, [sys.executable, "-c", "import tuf.ngclient"])
            loading = "importing tuf", floor.seconds
            yield _create_row("edge-ctl update, nothing new", "python-tuf", costs, size, *loading)


def _create_row(feature, peer, costs, size, call, call_s):
    bound = Bound(call, min(1, call_s / costs[0].seconds))
    return Row(feature, peer, *costs, interface=COMMAND, size=size, bound=bound)


def _create_padded_bundle(path, length):
    shutil.copy(load_plugin("application", "gas").builtin, path)
    padding = np.random.default_rng(0).bytes(max(0, length - path.stat().st_size))
    with zipfile.ZipFile(path, "a") as bundle:
        bundle.writestr("padding", padding)
    return path
