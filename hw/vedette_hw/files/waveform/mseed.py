"""miniSEED 2 and 3. A first pass lists the segments in each block; a second decodes them."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

from numpy.typing import NDArray
from pymseed import DataEncoding, MS3Record, MS3TraceList, PymseedError

from vedette_hw.errors import InputError
from vedette_hw.files.streams import BLOCK_BYTES, open_bytes
from vedette_hw.files.waveform.assembly import WaveformFormat
from vedette_hw.files.waveform.mseed_sidecar import read_sidecar
from vedette_hw.files.waveform.segments import Channel, LazyFileReader, Segment
from vedette_hw.source import SourceOptions
from vedette_hw.timing.rate_rounding import round_rate

_TIME_OF_DAY = rb"[\0-\x17][\0-\x3b][\0-\x3c]"
_RECORD_START = re.compile(
    rb"[\d \0]{6}[DRQM][ \0][ -~\0]{12}(?:[\x07\x08].[\0\1].|.[\x07\x08].[\0\1])%b"
    rb"|MS\x03.{6}[\x07\x08].[\0\1]%b" % (_TIME_OF_DAY, _TIME_OF_DAY),
    re.DOTALL,
)
_SOURCE_ID = re.compile(r"FDSN:([^_]*)_(.*)_([^_]*)_([^_]*_[^_]*_[^_]*)")
_MAX_RECORD_BYTES = 1 << 17


def _is_mseed(head: bytes) -> bool:
    return bool(_RECORD_START.match(head))


def _list_segments(path: Path, options: SourceOptions) -> list[Segment]:
    file, sidecar_channels = LazyFileReader(path), read_sidecar(path)
    with _translate_errors(path), open_bytes(path) as stream:
        return [
            segment
            for offset, data in _split_at_records(path, stream)
            for segment in _Block(file, offset, len(data)).iter_segments(data, sidecar_channels)
        ]


@contextmanager
def _translate_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except PymseedError as error:
        raise InputError(
            f"{path} has a damaged miniSEED record ({error}): copy it again."
        ) from error


class _Block:
    """Complete records that are decoded together. Each of its segments can be loaded once."""

    def __init__(self, file: LazyFileReader, offset: int, size: int) -> None:
        self._file, self._offset, self._size = file, offset, size
        self._decoded: dict[int, NDArray[Any]] = {}

    def iter_segments(
        self, data: bytes, sidecar_channels: Mapping[str, Channel]
    ) -> Iterator[Segment]:
        with MS3TraceList.from_buffer(data) as traces:
            unit = "counts" if has_integer_encoding(data) else None
            for index, (source, trace_segment) in enumerate(_iter_trace_segments(traces)):
                code = to_seed_code(source)
                channel = sidecar_channels.get(code) or Channel(
                    code, round_rate(trace_segment.samprate, 2**-24), unit
                )
                times_s = (trace_segment.starttime / 1e9, trace_segment.endtime / 1e9)
                yield Segment(
                    channel, *times_s, trace_segment.samplecnt, partial(self._pop_samples, index)
                )

    def _pop_samples(self, index: int) -> NDArray[Any]:
        if not self._decoded:
            data = self._file.read(self._offset, self._size)
            with (
                _translate_errors(self._file.path),
                MS3TraceList.from_buffer(data, unpack_data=True) as traces,
            ):
                self._decoded = dict(
                    enumerate(
                        trace_segment.take_np_datasamples()
                        for _, trace_segment in _iter_trace_segments(traces)
                    )
                )
        if (samples := self._decoded.pop(index)).dtype.kind not in "if":
            raise InputError(f"{self._file.path} has text in place of samples: copy it again.")
        return samples


def has_integer_encoding(record: bytes) -> bool:
    return MS3Record.parse(record).encoding not in (DataEncoding.FLOAT32, DataEncoding.FLOAT64)


def to_seed_code(source_id: str) -> str:
    """Convert an FDSN source identifier. Unlike pymseed, allow an underscore in the station."""
    if not (match := _SOURCE_ID.fullmatch(source_id)):
        return source_id
    *site_codes, channel = match.groups()
    return ".".join([*site_codes, channel[::2] if channel[1::2] == "__" else channel])


def _iter_trace_segments(traces: Any) -> Iterator[tuple[str, Any]]:
    """Skip log channels, which have no sample rate."""
    for trace in traces:
        for trace_segment in trace:
            if trace_segment.samprate > 0 and trace_segment.samplecnt:
                yield trace.sourceid, trace_segment


def _split_at_records(path: Path, stream: BinaryIO) -> Iterator[tuple[int, bytes]]:
    offset, data = 0, b""
    while True:
        data += stream.read(BLOCK_BYTES + _MAX_RECORD_BYTES - len(data))
        next_record = _RECORD_START.search(data, BLOCK_BYTES)
        if next_record is None:
            break
        yield offset, data[: next_record.start()]
        offset, data = offset + next_record.start(), data[next_record.start() :]
    # libmseed silently ignores a truncated last record.
    end = _find_last_record_end(data)
    if end is None or data[end:].strip(b"\0") or stream.read(BLOCK_BYTES).strip(b"\0"):
        raise InputError(
            f"{path} is cut off or damaged in a miniSEED record before byte {offset + len(data)}: "
            "copy it again."
        )
    yield offset, data[:end]


def _find_last_record_end(data: bytes) -> int | None:
    for size in (512, 4096):  # the common record lengths need no search
        start = max(0, len(data) - size)
        if _RECORD_START.match(data, start) and _find_record_end(data, start) == len(data):
            return len(data)
    for search_bytes in (512, 4096, len(data)):
        if starts := list(_RECORD_START.finditer(data, max(0, len(data) - search_bytes))):
            return _find_record_end(data, starts[-1].start())
    return None


def _find_record_end(data: bytes, start: int) -> int | None:
    try:
        return start + int(MS3Record.parse(data[start:]).reclen)
    except PymseedError:
        return None


FORMAT = WaveformFormat(_is_mseed, _list_segments)
READER = FORMAT.create_reader()
