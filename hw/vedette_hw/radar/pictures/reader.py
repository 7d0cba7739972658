"""The reader plug-in for radar pictures."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from vedette_hw.radar.pictures.conversion import convert_picture
from vedette_hw.radar.pictures.decoding import read_frames
from vedette_hw.radar.pictures.profile import ProfileSet
from vedette_hw.signal import Item
from vedette_hw.source import Reader, SourceOptions

_SIGNATURES = (b"\x89PNG\r\n\x1a\n", b"GIF87a", b"GIF89a", b"\xff\xd8\xff")


def _read_chunks(path: Path, options: SourceOptions) -> Iterator[Item]:
    profiles, modified_s = ProfileSet(options.tables.get("radar", {})), path.stat().st_mtime
    for number, (picture, frame_count) in enumerate(read_frames(path), 1):
        sweep = convert_picture(picture, profiles, str(path), modified_s)
        yield replace(sweep, number=number, count=frame_count, path=str(path)).to_chunk()


READER = Reader(lambda head: head.startswith(_SIGNATURES), _read_chunks)
