"""Benchmark timing. Each `bench_*.py` has a `measure_rows()` that yields `Row`s."""

import ctypes
import os
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import NamedTuple

PYTHON, COMMAND, LIVE = "Python", "command", "live"
ROUNDS = 5
ROUND_S = 0.02
CPU_BUDGET_S = 1.5  # a call that has had this much CPU gets no further round


class Size(NamedTuple):
    name: str
    count: float
    unit: str


class Cost(NamedTuple):
    seconds: float
    peak_mb: float | None = None
    answer: object = None  # what the call returned, or the command printed


class Bound(NamedTuple):
    """A library call that both sides make, and its measured share of our time."""

    call: str
    share: float


@dataclass(frozen=True)
class Row:
    feature: str
    peer: str | None
    ours: Cost | float
    theirs: Cost | float | None
    target: float | None = None  # the minimum ratio: 2 for a time unless given, and 0 for none
    unit: str = "s"
    _: KW_ONLY
    interface: str = PYTHON
    size: Size | None = None
    bound: Bound | None = None


def make_sizes(small, usual, unit):
    return [Size("small", small, unit), Size("usual", usual, unit), Size("10x", 10 * usual, unit)]


def measure_calls(*functions, clock=None):
    """The `Cost` of each function, once it is warm. Memory is what the call adds to the process.

    Rounds are interleaved, so that all functions see the same machine load.
    """
    clock = clock or get_cpu_s
    for function in functions:
        function()
    best = [_measure_with_memory(function, clock) for function in functions]
    for round_number in range(1, ROUNDS + 1):
        for index, (function, cost) in enumerate(zip(functions, best, strict=True)):
            if round_number * cost.seconds < CPU_BUDGET_S:
                seconds = _time_round(function, cost.seconds, clock)
                best[index] = cost._replace(seconds=min(seconds, cost.seconds))
    return best


def measure_cpu_s(*functions):
    return [cost.seconds for cost in measure_calls(*functions)]


def measure_commands(*commands, rounds=3, before=lambda: None, **options):
    """The `Cost` of each command from a cold start. Memory is that of its largest process.

    `before` runs ahead of each start, untimed. The best round counts, which leaves out a first one
    that fills caches. `options` go to `subprocess.run`.
    """
    best = [Cost(float("inf"))] * len(commands)
    for _ in range(rounds):
        for index, command in enumerate(commands):
            before()
            best[index] = min(
                best[index], _run_command(command, options), key=lambda cost: cost.seconds
            )
    return best


def build_command(name, *arguments):
    return [Path(sys.executable).with_name(name), *arguments]


def build_peer_command(name, *arguments):
    """The command line of a script in peers/."""
    return [sys.executable, Path(__file__).resolve().parent / "peers" / name, *arguments]


def get_cpu_s():
    """CPU seconds so far of this process and its children, whether they have ended or not."""
    ended = resource.getrusage(resource.RUSAGE_CHILDREN)
    return get_process_tree_cpu_s(os.getpid()) + ended.ru_utime + ended.ru_stime


def get_process_tree_cpu_s(pid):
    seconds = 0.0
    with suppress(OSError):  # it has just ended
        seconds += time.clock_gettime(~pid << 3 | 2)  # as clock_getcpuclockid(3) names it
        for thread in Path(f"/proc/{pid}/task").iterdir():
            seconds += sum(
                get_process_tree_cpu_s(int(x)) for x in (thread / "children").read_text().split()
            )
    return seconds


def read_proc_counter(pid, file, name):
    return int(Path(f"/proc/{pid}/{file}").read_text().split(f"\n{name}:")[1].split()[0])


def read_peak_mb(pid):
    return read_proc_counter(pid, "status", "VmHWM") * 1024 / 1e6


def _time_round(function, estimate_s, clock):
    repeats = max(1, round(ROUND_S / estimate_s))
    start_s = clock()
    for _ in range(repeats):
        function()
    return (clock() - start_s) / repeats


def _measure_with_memory(function, clock):
    """By the kernel's count, which sees what C libraries allocate too."""
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before_mb, start_s = read_peak_mb("self"), clock()
    answer = function()
    return Cost(clock() - start_s, max(0, read_peak_mb("self") - before_mb), answer)


# A child starts with its parent's peak memory, so a small process has to start the command.
# It also adopts the workers that the command does not wait for.
_LAUNCHER = """
import ctypes, os, resource, sys
ctypes.CDLL(None).prctl(36, 1, 0, 0, 0)  # PR_SET_CHILD_SUBREAPER
status = os.waitpid(os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ), 0)[1]
try:
    while True:
        os.wait()
except ChildProcessError:
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
with open(sys.argv[1], "w") as report:
    print(used.ru_utime + used.ru_stime, used.ru_maxrss * 1024 / 1e6, file=report)
sys.exit(status != 0)
"""


def _run_command(command, options):
    with tempfile.NamedTemporaryFile("r") as report:
        launch = [sys.executable, "-I", "-S", "-c", _LAUNCHER, report.name, *map(str, command)]
        result = subprocess.run(launch, capture_output=True, text=True, **options)
        assert result.returncode == 0, f"{command} failed: {result.stderr[-2000:]}"
        return Cost(*map(float, report.read().split()), result.stdout)
