"""Time Vedette beside its peers on one thread, and print one table."""

import argparse
import importlib
import multiprocessing
import os
import sys
import time
from contextlib import suppress
from pathlib import Path

from rich.console import Console

from table import evaluate_rows, render_table, strip_answers

THREAD_SETTINGS = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "TF_NUM_INTRAOP_THREADS",
    "TF_NUM_INTEROP_THREADS",
)


def send_rows(name, pipe):
    file, _, function = name.partition(":")
    for row in getattr(importlib.import_module(f"bench_{file}"), function or "measure_rows")():
        pipe.send(strip_answers(row))


def run_benchmark(name):
    """Run one file in a child process. Return its rows, and whether it completed."""
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=send_rows, args=(name, sender))
    process.start()
    sender.close()
    rows = []
    with suppress(EOFError):
        while True:
            rows.append(receiver.recv())
    process.join()
    return rows, process.exitcode == 0


def main():
    files = sorted(Path(__file__).parent.glob("bench_*.py"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="FILE or FILE:FUNCTION, such as kernels")
    names = parser.parse_args().names or [file.stem.removeprefix("bench_") for file in files]
    os.environ.update(dict.fromkeys(THREAD_SETTINGS, "1"))
    for setting in ("PYTHONDONTWRITEBYTECODE", "PYTHONUNBUFFERED"):  # each slows one side only
        os.environ.pop(setting, None)
    rows, failed = [], []
    for name in names:
        start_s = time.monotonic()
        new_rows, is_complete = run_benchmark(name)
        rows += new_rows
        failed += [] if is_complete else [name]
        print(
            f"{name}: {len(new_rows)} rows in {time.monotonic() - start_s:.0f} s", file=sys.stderr
        )
    results = list(evaluate_rows(rows))
    Console(width=160, markup=False, highlight=False).print(render_table(results))
    missed, growing = (
        sum(word in remarks for _, remarks in results) for word in ("MISSED", "GROWS")
    )
    print(f"\n{len(rows)} rows: {missed} missed, {growing} growing faster than their input")
    return f"Stopped early, with the error above: {', '.join(failed)}" if failed else 0


if __name__ == "__main__":
    sys.exit(main())
