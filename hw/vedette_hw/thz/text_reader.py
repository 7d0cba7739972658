"""The reader plug-in for THz text files."""

import codecs
import re
from collections.abc import Iterator
from pathlib import Path

from vedette_hw.files.streams import decode_text, read_head
from vedette_hw.signal import Item
from vedette_hw.source import Reader, SourceOptions
from vedette_hw.thz.reference import get_reference_path, iter_shot_chunks
from vedette_hw.thz.text.parser import VENDOR_PATTERN, read_text_shots

_UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)  # Excel's "Unicode text"
_THZ_HEADER = re.compile(
    r"(time|delay)[\W_]{1,4}(in )?[pf]s\b|(\bf|freq|frequency)[\W_]{1,4}(in )?thz\b", re.IGNORECASE
)


def _is_text(head: bytes) -> bool:
    return b"\0" not in head or head.startswith(_UTF16_MARKS)


def _confirm_format(path: Path, options: SourceOptions) -> bool:
    if options.application == "thz" or get_reference_path(options):
        return True
    head = decode_text(read_head(path))
    return bool(VENDOR_PATTERN.search(head) or _THZ_HEADER.search(head))


def _read_chunks(path: Path, options: SourceOptions) -> Iterator[Item]:
    return iter_shot_chunks(read_text_shots(path), path, options)


READER = Reader(_is_text, _read_chunks, confirms=_confirm_format)
