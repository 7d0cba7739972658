"""Fuzz the decoders and file readers with atheris: `run.py --seconds 60 reader-csv config`.

Each target has a process of its own. The first input to cause each kind of fault is saved, and
fuzzing goes on. The exit status is 1 if anything was found.
"""

import argparse
import logging
import multiprocessing
import os
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path
from random import Random

import atheris

INPUT_CPU_S = 5
NATIVE_TIMEOUT_S = 60  # elapsed time, for a loop in native code, which Python cannot interrupt
MEMORY_MB = 1500
HEAD_BYTES = 8192
MAX_UNTRUNCATED_BYTES = 80_000  # a truncated HDF5 file is rejected at once
MAX_PUBLIC_FILES = 8  # for each pattern
# numba cannot compile instrumented bytecode, which excludes most of vedette_edge.
TRACED = [
    "vedette_hw",
    "vedette_converters.infrasound.catalogue",
    *(f"vedette_edge.{name}" for name in ("bundle.archive", "config", "manifest", "records")),
]


class InputTimeout(BaseException):
    """Not an `Exception`, so that no reader catches it."""


class Campaign:
    def __init__(self, name, target, seconds, output_directory):
        self._name, self._target, self._seconds = name, target, seconds
        self._directory = output_directory / name
        self._run_count, self._faults = 0, set()

    def run(self):
        from support import DATA

        corpus = self._directory / "corpus"
        corpus.mkdir(parents=True, exist_ok=True)
        seeds = list(self._target.seeds())
        for pattern in self._target.public_patterns:
            paths = sorted(DATA.glob(pattern))[:MAX_PUBLIC_FILES]
            contents = [path.read_bytes() for path in paths]
            seeds += [
                content if len(content) < MAX_UNTRUNCATED_BYTES else content[:HEAD_BYTES]
                for content in contents
            ]
        for number, seed in enumerate(seeds):
            (corpus / f"seed{number}").write_bytes(seed)
        self._target.run(seeds[0])  # so that imports do not count towards the timeout
        os.dup2(os.open(self._directory / "log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 2)
        signal.signal(signal.SIGPROF, _raise_timeout)
        flags = {
            "timeout": NATIVE_TIMEOUT_S,
            "rss_limit_mb": MEMORY_MB,
            "max_len": max(map(len, seeds)) + HEAD_BYTES,
            "len_control": 0,
            "artifact_prefix": f"{self._directory}/",
        }
        arguments = [sys.argv[0], str(corpus), *(f"-{key}={flags[key]}" for key in flags)]
        self._seconds += time.process_time()
        atheris.Setup(arguments, self._run_input, custom_mutator=_mutate_input)
        atheris.Fuzz()

    def _run_input(self, data):
        if time.process_time() > self._seconds:
            print(f"{self._name}: {self._run_count:,} runs, {len(self._faults)} faults", flush=True)
            os._exit(bool(self._faults))
        self._run_count += 1
        signal.setitimer(signal.ITIMER_PROF, INPUT_CPU_S)
        try:
            self._target.run(data)
        except (Exception, InputTimeout) as error:
            self._record_fault(error, data)
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)

    def _record_fault(self, error, data):
        frames = traceback.extract_tb(error.__traceback__)
        project_frames = [frame for frame in frames if "vedette_" in frame.filename] or frames
        frame = project_frames[-1]
        kind = f"{type(error).__name__}-{Path(frame.filename).stem}-{frame.lineno}"
        if kind not in self._faults:
            self._faults.add(kind)
            (self._directory / kind).write_bytes(data)
            print(f"  {self._directory / kind}: {str(error)[:100]}", flush=True)


def _raise_timeout(*_):
    raise InputTimeout


def _mutate_input(data, max_bytes, seed):
    from fuzz.mutation import mutate_bytes

    if seed % 2:
        return atheris.Mutate(data, max_bytes)
    return mutate_bytes(data, Random(seed))[:max_bytes]


def main():
    from fuzz.targets import TARGETS

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", help=f"default: all of {', '.join(TARGETS)}")
    parser.add_argument("--seconds", type=float, default=30, help="of CPU time for each target")
    parser.add_argument("--out", type=Path, default=Path(tempfile.gettempdir(), "vedette-fuzz"))
    arguments = parser.parse_args()
    if unknown := set(arguments.targets) - set(TARGETS):
        parser.error(f"there is no target {min(unknown)}")
    logging.disable()
    failed = False
    for name in arguments.targets or TARGETS:
        campaign = Campaign(name, TARGETS[name], arguments.seconds, arguments.out)
        process = multiprocessing.get_context("fork").Process(target=campaign.run)
        process.start()
        process.join()
        if process.exitcode:
            failed = True
            print(f"{name} ended with status {process.exitcode}: see {arguments.out / name}")
    return int(failed)


if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).parent.parent))
    with atheris.instrument_imports(include=TRACED):
        sys.exit(main())
