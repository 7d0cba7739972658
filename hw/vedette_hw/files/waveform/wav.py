"""WAV files of integer or float samples.

libsndfile decodes the samples, but is not given the header: it silently shortens a truncated file,
reads nothing if the data size was never written, and misreads 24-bit samples in 32-bit frames.
"""

import io
import struct
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, BinaryIO

import soundfile
from numpy.typing import NDArray

from vedette_hw.errors import InputError
from vedette_hw.files.streams import open_bytes
from vedette_hw.files.waveform.assembly import WaveformFormat
from vedette_hw.files.waveform.segments import Channel, LazyFileReader, Segment, split_into_segments
from vedette_hw.signal import make_channel_names
from vedette_hw.source import SourceOptions

_PCM, _FLOAT, _EXTENSIBLE = 1, 3, 0xFFFE  # format tags
_SUBTYPES: dict[int, dict[float, str]] = {  # by format tag and bytes per sample
    _PCM: {1: "PCM_U8", 2: "PCM_16", 3: "PCM_24", 4: "PCM_32"},
    _FLOAT: {4: "FLOAT", 8: "DOUBLE"},
}
_MAX_CHANNELS = 1024  # the limit of libsndfile
_UNKNOWN_SIZES = (0, 0x7FFFFFFF, 0xFFFFFFFF)  # from a recorder that could not update the header


def _is_wav(head: bytes) -> bool:
    return head[:4] == b"RIFF" and head[8:12] == b"WAVE"


def _list_segments(path: Path, options: SourceOptions) -> list[Segment]:
    with open_bytes(path) as stream:
        format_chunk, declared_bytes = _seek_data_chunk(path, stream)
        data_offset = stream.tell()
        stored_bytes = stream.seek(0, io.SEEK_END) - data_offset
    format_tag, channel_count, rate_hz, frame_bytes = struct.unpack_from("<HHI4xH", format_chunk)
    if format_tag == _EXTENSIBLE:
        format_tag = int.from_bytes(format_chunk[24:26], "little")
    subtype = channel_count and _SUBTYPES.get(format_tag, {}).get(frame_bytes / channel_count)
    if not subtype:
        raise InputError(f"{path} is a compressed or damaged WAV file: save it as PCM or float.")
    if channel_count > _MAX_CHANNELS:
        raise InputError(f"{path} has {channel_count} channels: give at most {_MAX_CHANNELS}.")
    if not (rate_hz := rate_hz or options.rate_hz):
        raise InputError(f"{path} states no sample rate: give it with --rate.")
    frame_count = (
        stored_bytes if declared_bytes in _UNKNOWN_SIZES else declared_bytes
    ) // frame_bytes
    if stored_bytes // frame_bytes < frame_count:
        raise InputError(
            f"{path} is cut off after {stored_bytes // frame_bytes} of its {frame_count} samples: "
            "copy it again."
        )
    file, is_integer = LazyFileReader(path), format_tag == _PCM

    @lru_cache(maxsize=2)  # every channel requests the same frames
    def read_frames(first_row: int, row_count: int) -> NDArray[Any]:
        data = file.read(data_offset + first_row * frame_bytes, row_count * frame_bytes)
        frames: NDArray[Any] = soundfile.read(
            io.BytesIO(data),
            dtype="int32" if is_integer else "float64",
            always_2d=True,
            samplerate=1,
            channels=channel_count,
            format="RAW",
            subtype=subtype,
            endian="LITTLE",
        )[0]
        # libsndfile scales integers to 32 bits.
        return frames >> (32 - 8 * frame_bytes // channel_count) if is_integer else frames

    def load_column(column: int, first_row: int, row_count: int) -> NDArray[Any]:
        return read_frames(first_row, row_count)[:, column]

    unit = "counts" if is_integer else None
    return [
        segment
        for column, name in enumerate(make_channel_names(channel_count))
        for segment in split_into_segments(
            Channel(name, float(rate_hz), unit), 0.0, frame_count, partial(load_column, column)
        )
    ]


def _seek_data_chunk(path: Path, stream: BinaryIO) -> tuple[bytes, int]:
    """Seek to the first sample. Return the format chunk and the declared data size in bytes."""
    stream.seek(12)
    format_chunk = b""
    while len(header := stream.read(8)) == 8 and any(header):
        name, size = struct.unpack("<4sI", header)
        if name == b"data" and len(format_chunk) >= 16:
            return format_chunk, size
        end = stream.tell() + size + size % 2
        if name == b"fmt ":
            format_chunk = stream.read(min(size, 40))
        stream.seek(end)
    raise InputError(f"{path} is cut off or damaged inside its WAV header: copy it again.")


FORMAT = WaveformFormat(_is_wav, _list_segments, has_channel_names=False)
READER = FORMAT.create_reader()
