"""Read a recording of any format, which is detected from the file's content."""

import gzip
import logging
import lzma
import math
import stat
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from vedette_hw.errors import InputError
from vedette_hw.files.streams import read_head
from vedette_hw.files.validation import MAX_RATE_HZ, MIN_RATE_HZ, validate_items
from vedette_hw.protocols import decode_capture
from vedette_hw.signal import Chunk, Gap, Item, counted_chunk, normalize_channel_name
from vedette_hw.source import Labels, Reader, SourceOptions
from vedette_hw.util.plugins import list_plugins, load_plugin

log = logging.getLogger(__name__)

_FALLBACK_READER = "csv"  # it accepts any text, so the formats with a signature are tried first
_DEFAULT_OPTIONS = SourceOptions()


def read_recording(path: Path, options: SourceOptions = _DEFAULT_OPTIONS) -> Iterator[Item]:
    """Yield a recording in large chunks, with a `Gap` wherever samples are missing.

    Raises `InputError` if the file is unreadable, corrupt, empty or of an unknown format.
    """
    if options.rate_hz is not None and not MIN_RATE_HZ <= options.rate_hz <= MAX_RATE_HZ:
        raise InputError(
            f"A rate of {options.rate_hz:g} Hz is impossible: give a --rate in "
            f"[{MIN_RATE_HZ:g}, {MAX_RATE_HZ:g}]."
        )
    is_empty = True
    with _translate_errors(path):
        items = validate_items(path, select_reader(path, options).read(path, options))
        for item in items if options.rate_hz is None else apply_sample_rate(items, options.rate_hz):
            is_empty = is_empty and not isinstance(item, Chunk)
            yield item
    if is_empty:
        raise InputError(f"{path} holds no samples: give a recording with data in it.")


def text_columns(path: Path, options: SourceOptions = _DEFAULT_OPTIONS) -> list[str]:
    """Return the names of the text columns, which are not channels. See `read_labels`."""
    with _translate_errors(path):
        text = select_reader(path, options).text
        return text.names(path, options) if text else []


def read_labels(path: Path, column: str, options: SourceOptions = _DEFAULT_OPTIONS) -> Labels:
    """Return a text column or a channel as one string or None per row of `read_recording`."""
    with _translate_errors(path):
        text = select_reader(path, options).text
        names = text.names(path, options) if text else []
        for name in names:
            if text and normalize_channel_name(name) == normalize_channel_name(column):
                return text.read(path, name, options)
    labels: Labels = []
    for item in read_recording(path, options):
        if isinstance(item, Chunk):
            index = item.spec.column(column)
            if index is None:
                examples = ", ".join([*names, *item.spec.channels][:20])
                raise InputError(f"{path} has no column {column!r}: name one such as {examples}.")
            values = item.samples[:, index].tolist()
            labels += [None if math.isnan(value) else f"{value + 0.0:.15g}" for value in values]
    return labels


@contextmanager
def _translate_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (EOFError, gzip.BadGzipFile, lzma.LZMAError, zlib.error) as error:
        raise InputError(
            f"{path} is a damaged or cut-off compressed file ({error}): copy it again."
        ) from error
    except FileNotFoundError as error:
        raise InputError(f"{path} does not exist: check the path.") from error
    except OSError as error:
        raise InputError(
            f"{path} cannot be read ({error.strerror}): check the path and its permissions."
        ) from error


def select_reader(path: Path, options: SourceOptions) -> Reader:
    mode = path.stat().st_mode
    if not stat.S_ISREG(mode):
        kind = "a directory" if stat.S_ISDIR(mode) else "a pipe or a device"
        raise InputError(f"{path} is {kind}: give the path of a recorded file.")
    head = read_head(path)
    if not head:
        raise InputError(f"{path} is empty: give a recording with data in it.")
    for name in sorted(list_plugins("reader"), key=lambda name: name == _FALLBACK_READER):
        reader: Reader = load_plugin("reader", name)
        if reader.recognises(head) and reader.confirms(path, options):
            log.debug("%s: using the %s reader", path, name)
            return reader
    if options.protocol:
        return Reader(bool, decode_capture)
    raise InputError(
        f"{path} is in no format that can be read: give CSV, miniSEED, SAC, WAV, "
        ".nos, .bmerawdata, a THz trace, or a radar file or picture."
    )


def apply_sample_rate(items: Iterator[Item], rate_hz: float) -> Iterator[Item]:
    """Recompute the times from the row count and `rate_hz`. A gap keeps its length in samples."""
    start_s, row_count, stored_rate_hz = None, 0, rate_hz
    for item in items:
        if isinstance(item, Chunk) and not item.records:
            start_s = float(item.times_s[0]) if start_s is None else start_s
            stored_rate_hz = item.spec.rate_hz
            yield counted_chunk(
                replace(item.spec, rate_hz=rate_hz), item.samples, start_s, row_count
            )
            row_count += len(item)
        elif isinstance(item, Gap) and start_s is not None:
            last_row = row_count - 1
            row_count = last_row + max(1, round((item.end_s - item.start_s) * stored_rate_hz))
            yield Gap(start_s + last_row / rate_hz, start_s + row_count / rate_hz, item.reason)
        else:
            yield item
