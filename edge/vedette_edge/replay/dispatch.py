"""Send batches of files or partitions to workers, and return their results and logs in order."""

import logging
import os
import pickle
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from pathlib import Path
from typing import override

from vedette_edge.bundle import Bundle, open_bundle, pack_bundle
from vedette_edge.models.selection import ModelSelector
from vedette_edge.replay.partitioning import Partition
from vedette_edge.replay.player import PartitionPlayer, ReplayContext, ReplayStep
from vedette_edge.workers import WorkerPool
from vedette_hw.files.archive.listing import FileInfo, inspect_file
from vedette_hw.source import SourceOptions

MAX_BATCH_BYTES = 16 << 20
BATCHES_PER_WORKER = 8

type LogEntry = tuple[str, int, str]  # logger name, level and message


def list_files(
    paths: Sequence[str], options: SourceOptions, workers: WorkerPool
) -> Iterator[FileInfo]:
    batches = _split_into_batches(paths, [1] * len(paths), workers)
    return _dispatch_batches(partial(_list_batch, options), batches, workers)


def play_partitions(
    partitions: Sequence[Partition],
    context: ReplayContext,
    bundle: Bundle | None,
    workers: WorkerPool,
) -> Iterator[Iterator[ReplayStep]]:
    sizes = [partition.size_bytes for partition in partitions]
    batches = _split_into_batches(partitions, sizes, workers)
    play_batch = partial(_play_batch, context, pack_bundle(bundle) if bundle else None)
    for compressed_steps in _dispatch_batches(play_batch, batches, workers):
        yield (pickle.loads(zlib.decompress(step)) for step in compressed_steps)


def _list_batch(options: SourceOptions, paths: list[str]) -> list[FileInfo]:
    return [inspect_file(path, options) for path in paths]


def _play_batch(
    context: ReplayContext, bundle: bytes | None, partitions: list[Partition]
) -> list[list[bytes]]:
    """Return compressed steps, because a day of readings is about 100 MB of Python objects."""
    player = PartitionPlayer(context, _create_model_selector(bundle))
    return [
        [zlib.compress(pickle.dumps(step), 1) for step in player.play_partition(partition)]
        for partition in partitions
    ]


@lru_cache(maxsize=1)
def _create_model_selector(bundle: bytes | None) -> ModelSelector:
    return ModelSelector.from_bundle(open_bundle(bundle, "of this run") if bundle else None)


def _split_into_batches[Argument](
    arguments: Sequence[Argument], sizes: Sequence[int], workers: WorkerPool
) -> Iterator[list[Argument]]:
    batch_size = min(MAX_BATCH_BYTES, sum(sizes) / (BATCHES_PER_WORKER * workers.count))
    batch, total_size = [], 0
    for argument, size in zip(arguments, sizes, strict=True):
        batch.append(argument)
        total_size += size
        if total_size >= batch_size:
            yield batch
            batch, total_size = [], 0
    if batch:
        yield batch


def _dispatch_batches[Argument, Result](
    function: Callable[[list[Argument]], list[Result]],
    batches: Iterable[list[Argument]],
    workers: WorkerPool,
) -> Iterator[Result]:
    for results, log_entries in workers.map(partial(_run_batch, Path.cwd(), function), batches):
        for name, level, message in log_entries:
            logging.getLogger(name).log(level, "%s", message)
        yield from results


def _run_batch[Argument, Result](
    working_directory: Path,
    function: Callable[[list[Argument]], list[Result]],
    batch: list[Argument],
) -> tuple[list[Result], list[LogEntry]]:
    os.chdir(working_directory)  # input paths stay relative, as the user gave them
    with _capture_logs() as log_entries:
        return function(batch), log_entries


class _LogCollector(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.entries: list[LogEntry] = []
        self._thread = threading.get_ident()  # a Dask worker may run several batches at once

    @override
    def emit(self, record: logging.LogRecord) -> None:
        if record.thread == self._thread:
            self.entries.append((record.name, record.levelno, record.getMessage()))


@contextmanager
def _capture_logs() -> Iterator[list[LogEntry]]:
    collector = _LogCollector()
    logging.root.addHandler(collector)
    try:
        yield collector.entries
    finally:
        logging.root.removeHandler(collector)
