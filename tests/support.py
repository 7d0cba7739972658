"""Helpers for tests that use the installed commands, the shared recordings or system programs."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
DATA = Path(os.environ.get("VEDETTE_DATA", ROOT.parent / "shared" / "data")).resolve()


def skip_or_fail(reason):
    """Skip a test whose prerequisite is missing. In CI, fail it."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def get_shared_path(relative):
    if not (DATA / relative).exists():
        skip_or_fail(
            f"needs the recording {relative}: set VEDETTE_DATA to the directory that holds it"
        )
    return DATA / relative


def find_program(name):
    return shutil.which(name) or skip_or_fail(f"needs the program {name} on PATH")


def build_command(name, *arguments):
    """`name` is a command of this environment, or an absolute path."""
    return [str(Path(sys.executable).parent / name), *map(str, arguments)]


def run_cli(name, *arguments, status=0, timeout_s=600, **options):
    """Run an installed command to its end, and check its exit status."""
    result = subprocess.run(
        build_command(name, *arguments),
        capture_output=True,
        text=True,
        timeout=timeout_s,
        **options,
    )
    assert "Traceback" not in result.stderr, result.stderr
    assert result.returncode == status, result.stderr
    return result


def run_program(*command, **options):
    """Run any program, check that it succeeds, and return its stdout."""
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def parse_events(text, kind=None):
    events = [json.loads(line) for line in text.splitlines()]
    return [event for event in events if kind in (None, event["kind"])]


def wait_until(condition, timeout_s=120, explain=lambda: "timed out"):
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, explain()
        time.sleep(0.05)
    return result


class BackgroundCommand:
    """An installed command in the background, for use in a `with` block."""

    def __init__(self, name, *arguments, **options):
        self._log = tempfile.NamedTemporaryFile()  # noqa: SIM115 - closed on exit
        self.process = subprocess.Popen(
            build_command(name, *arguments),
            stdout=subprocess.PIPE,
            stderr=self._log,
            text=True,
            **options,
        )
        self.lines = []
        self._collector = threading.Thread(target=self._collect_lines, daemon=True)
        self._collector.start()

    def _collect_lines(self):
        for line in self.process.stdout:
            self.lines.append(line)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.wait()
        self.process.stdout.close()
        self._log.close()

    @property
    def log(self):
        return Path(self._log.name).read_text()

    def get_events(self, kind=None):
        return parse_events("".join(self.lines), kind)

    def wait_until(self, condition, timeout_s=120):
        return wait_until(condition, timeout_s, lambda: f"{self.log}\n{''.join(self.lines[-5:])}")

    def wait(self, timeout_s=120):
        status = self.process.wait(timeout_s)
        self._collector.join()
        return status

    def stop(self, signal_number=signal.SIGTERM):
        """Send a signal, and check that the command exits cleanly."""
        self.process.send_signal(signal_number)
        assert self.wait() == 0, self.log
        assert "Traceback" not in self.log, self.log
