"""Show the progress of a long run on stderr: a bar on a terminal, else periodic log lines."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress

LOG_INTERVAL_S = 30.0

log = logging.getLogger(__name__)

type ProgressCallback = Callable[[float], None]  # takes the completed fraction


@contextmanager
def show_progress(task: str, is_enabled: bool = True) -> Iterator[ProgressCallback]:
    if is_enabled and sys.stderr.isatty():
        with _show_bar(task) as update_bar:
            yield update_bar
        return
    due_s = time.monotonic() + LOG_INTERVAL_S

    def log_progress(fraction: float) -> None:
        nonlocal due_s
        if is_enabled and time.monotonic() >= due_s:
            due_s = time.monotonic() + LOG_INTERVAL_S
            log.info("%s: %.0f%% done.", task, 100 * fraction)

    yield log_progress


@contextmanager
def _show_bar(task: str) -> Iterator[ProgressCallback]:
    # Events on the same terminal are printed above the bar. A piped stdout is not redirected.
    console = Console(stderr=True, soft_wrap=True)
    with Progress(console=console, transient=True, redirect_stdout=sys.stdout.isatty()) as bar:
        task_id = bar.add_task(task, total=1.0)
        yield lambda fraction: bar.update(task_id, completed=fraction)


@contextmanager
def suppress_repeated_logs() -> Iterator[None]:
    """Log each message once: all partitions of a recording give the same warnings."""
    seen, handlers = set[int](), logging.root.handlers[:1]  # the handler of `run_command`

    def is_new(record: logging.LogRecord) -> bool:
        is_repeat = (key := hash(record.getMessage())) in seen and record.name != __name__
        seen.add(key)
        return not is_repeat

    for handler in handlers:
        handler.addFilter(is_new)
    try:
        yield
    finally:
        for handler in handlers:
            handler.removeFilter(is_new)
