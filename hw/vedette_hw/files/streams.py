"""Read a plain, gzip or xz file as bytes or as text."""

import gzip
import io
import lzma
import math
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, cast

import charset_normalizer

from vedette_hw.errors import InputError

BLOCK_BYTES = 1 << 20
HEAD_BYTES = 4096  # the prefix of a file from which its format is detected
READ_ERRORS = (OSError, EOFError, lzma.LZMAError, zlib.error)

_MAX_LINE_LENGTH = 1 << 20
_ENCODING_SAMPLE_BYTES = 1 << 16
# In order of preference. Numeric text has too few letters for language statistics, which take
# "°C" for Japanese, so other code pages are excluded and the library's ranking is not used.
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_NON_ASCII_BYTES = bytes(range(0x80, 0x100))
_GZIP_MAGIC, _XZ_MAGIC = b"\x1f\x8b", b"\xfd7zXZ\0"


def open_bytes(path: Path) -> BinaryIO:
    """Open a file for reading, with decompression if its content is gzip or xz."""
    file = path.open("rb")
    magic = file.peek(len(_XZ_MAGIC))
    if not magic.startswith((_GZIP_MAGIC, _XZ_MAGIC)):
        return file
    file.close()
    return cast(BinaryIO, gzip.open(path) if magic.startswith(_GZIP_MAGIC) else lzma.open(path))


def read_head(path: Path, size_bytes: int = HEAD_BYTES) -> bytes:
    with open_bytes(path) as stream:
        return stream.read(size_bytes)


def read_all_bytes(path: Path, max_megabytes: int) -> bytes:
    """Read a format that cannot be streamed. `max_megabytes` applies after decompression."""
    blocks: list[bytes] = []
    with open_bytes(path) as stream:
        while block := stream.read(BLOCK_BYTES):
            blocks.append(block)
            if len(blocks) * BLOCK_BYTES > max_megabytes << 20:
                raise InputError(f"{path} holds over {max_megabytes} MB: record shorter files.")
    return b"".join(blocks)


def decode_text(data: bytes) -> str:
    """Decode UTF-8, UTF-16 or Windows-1252, with LF line ends and U+FFFD for invalid bytes."""
    return io.TextIOWrapper(io.BytesIO(data), _detect_encoding(data), "replace").read()


def iter_text_blocks(path: Path, tail_bytes: int | None = None) -> Iterator[str]:
    """Yield blocks of complete lines, decoded as by `decode_text`. Only the last may lack its LF.

    With `tail_bytes`, it may skip all but that many final bytes, and so start within a line.
    """
    encoding = _detect_encoding(read_head(path, _ENCODING_SAMPLE_BYTES))
    with open_bytes(path) as stream:
        # Seeking is slow in a compressed file, and would skip the byte order mark of UTF-16.
        if tail_bytes and isinstance(stream, io.BufferedReader) and encoding != "utf_16":
            stream.seek(max(0, path.stat().st_size - tail_bytes))
        with io.TextIOWrapper(stream, encoding, "replace") as text:
            while block := text.read(BLOCK_BYTES):
                line_end = text.readline(_MAX_LINE_LENGTH)
                if len(line_end) == _MAX_LINE_LENGTH and not line_end.endswith("\n"):
                    raise InputError(
                        f"{path} has a line of over 1 MB: give one row for each sample."
                    )
                yield block + line_end


def _detect_encoding(data: bytes) -> str:
    sample = data[:_ENCODING_SAMPLE_BYTES]
    if len(sample) == _ENCODING_SAMPLE_BYTES:
        sample = sample.rstrip(_NON_ASCII_BYTES)  # it may end within a UTF-8 sequence
    matches = charset_normalizer.from_bytes(
        sample, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False
    )
    encoding = min((match.encoding for match in matches), key=_ENCODINGS.index, default="utf_8")
    return "utf_8_sig" if encoding == "utf_8" else encoding
