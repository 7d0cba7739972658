"""Export a labelled shot for `edge-train thz`, which takes the label from the directory name."""

from pathlib import Path

from vedette_edge.events import Event
from vedette_hw.signal import Chunk
from vedette_hw.thz.shot import Shot
from vedette_hw.thz.writer import encode_shot


def write_example(clip: Chunk, _event: Event, path: Path) -> None:
    suffix, content = encode_shot(Shot.from_record(clip.records[-1]))
    path.with_name(path.name + suffix).write_bytes(content)
