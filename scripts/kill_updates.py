"""Kill updates, rollbacks and the running box at random times. It is too slow for CI.

After each kill, a restart must load and verify the old model or the new one.
"""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

import msgspec

from vedette_edge.bundle import load_bundle, pack_bundle
from vedette_edge.models.selection import ModelSelector
from vedette_edge.models.slot import ModelSlot

TOOLS = Path(sys.executable).parent


def start_command(name, *arguments):
    command = [TOOLS / name, *arguments]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)


def run_command(*command):
    """Return a command's output and its duration in seconds."""
    started_s, process = time.monotonic(), start_command(*command)
    output = process.communicate()[0]
    if process.returncode:
        sys.exit(f"{command} ended with status {process.returncode}.")
    return output.strip(), time.monotonic() - started_s


def load_active_title(data):
    selector = ModelSelector(None, ModelSlot(data, "sensor"))
    if errors := selector.drain_errors():
        sys.exit(f"A restart reports errors: {errors}")
    return selector.preferred.title


def is_reading(json_line):
    return '"reading"' in json_line


def main(directory, kill_count, generator):
    repo, keys, data, bundle = (
        directory / "repo",
        directory / "keys",
        directory / "data",
        load_bundle("gas"),
    )
    root, _ = run_command("edge-fleet", "init", repo, "--keys", keys)
    update = ("edge-ctl", "update", "--from", repo, "--root", root, "--data-dir", data, "--again")
    rollback = ("edge-ctl", "rollback", "--data-dir", data)
    (config := directory / "box.toml").write_text("[web]\nenabled = false\n")
    box_command = ("edge-run", "--demo", "gas", "--data-dir", data, "--config", config)
    for version in ("old", "new"):
        manifest = msgspec.structs.replace(bundle.manifest, name="m", version=version)
        (directory / version).write_bytes(pack_bundle(replace(bundle, manifest=manifest)))
        run_command("edge-fleet", "publish", repo, directory / version, "--keys", keys)
        run_command(*update)
        run_command(*box_command, "--duration", "1")
    durations_s = {command: run_command(*command)[1] for command in (rollback, update)}

    outcomes = Counter()
    while outcomes.total() < kill_count:
        before = load_active_title(data)
        command = update if before == "m@old" else rollback
        box = start_command(*box_command) if generator.random() < 0.25 else None
        if box and f'"model":"{before}"' not in next(filter(is_reading, box.stdout)):
            sys.exit(f"The box does not run {before}.")
        process = start_command(*command)
        # The files change near the end of a command, and a box swaps its model after that.
        time.sleep(
            generator.uniform(0.7, 1.1) * durations_s[command] + bool(box) * generator.random()
        )
        was_killed = box is not None or process.poll() is None
        for target in filter(None, (process, box)):
            target.kill()
            target.communicate()
        if (after := load_active_title(data)) not in ("m@old", "m@new"):
            sys.exit(f"A restart runs {after}.")
        # Track the time of the change as the computer's load varies.
        durations_s[command] *= 1.07 if after == before else 0.9
        outcomes[command[1], "with a box" if box else "alone", f"{before} -> {after}"] += was_killed
    for outcome, count in sorted((+outcomes).items()):
        print(count, *outcome)
    print(f"{kill_count} kills: every restart loaded a valid model.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(Path(temporary_directory), arguments.kills, random.Random(arguments.seed))
