"""A kernel that compiled on the first real signal would stall a Pi with the port already open."""

import subprocess
import sys

import pytest

from vedette_hw.util.plugins import list_plugins

# Runs a demo in a new process, and fails if it compiles a kernel after its source has opened.
CHECK_SCRIPT = """
import gc, os, signal
from numba.core.dispatcher import Dispatcher
from vedette_edge.cli.run import main
from vedette_edge.station import assembly
from vedette_edge.station.box import Box

def list_compiled_kernels():
    kernels = [item for item in gc.get_objects() if isinstance(item, Dispatcher)]
    return {(item.py_func.__qualname__, types) for item in kernels for types in item.overloads}

before, open_source, publish_events = set(), assembly._open_simulated_source, Box.publish_events

def record_kernels_and_open(*arguments):
    before.update(list_compiled_kernels())
    return open_source(*arguments)

def stop_at_first_result(box, events):
    publish_events(box, events)
    if any("model" in event for event in events):
        os.kill(os.getpid(), signal.SIGTERM)

assembly._open_simulated_source, Box.publish_events = record_kernels_and_open, stop_at_first_result
assert main() == 0
assert not list_compiled_kernels() - before, list_compiled_kernels() - before
"""


@pytest.mark.parametrize("app", list_plugins("simulator"))
def test_every_kernel_is_ready_before_the_port_opens(app):
    command = [sys.executable, "-c", CHECK_SCRIPT, "--demo", app]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    assert f'"model":"{app}@' in result.stdout
