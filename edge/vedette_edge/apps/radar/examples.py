"""Export a labelled sweep as an ODIM_H5 file for `edge-train radar`.

Training takes its labels from the difference between unfiltered and filtered reflectivity, so the
user's label becomes a filtered field without the gates that it declares to be clutter.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np

from vedette_edge.events import Event
from vedette_hw.errors import InputError
from vedette_hw.radar.hdf5.writer import encode_volume
from vedette_hw.radar.sweep import Sweep, get_mask
from vedette_hw.signal import Chunk


def write_example(clip: Chunk, event: Event, path: Path) -> None:
    """The label is `clutter` (the mask is correct), `rain` (no clutter) or `dry` (no rain)."""
    sweep, mask = Sweep.from_chunk(clip), get_mask(clip.records[-1])
    if mask is None:
        raise InputError("The sweep was skipped, so it cannot be trained on.")
    masks = {"clutter": mask, "rain": np.zeros_like(mask), "dry": np.ones_like(mask)}
    label = event["user_label"]
    if label.casefold() not in masks:
        raise InputError(f"{label!r} is not a radar label: use clutter, rain or dry.")
    if sweep.elevation_text is not None:  # only the event has the numbers read from a picture
        sweep = replace(sweep, elevation_deg=event.get("elevation_deg"))
    if sweep.range_text is not None:
        sweep = replace(sweep, gate_m=event["gate_m"])
    filtered = np.where(masks[label.casefold()], np.float32(np.nan), sweep.dbz)
    content = encode_volume([(sweep, filtered)], sweep.radar or event["sensor"])
    path.with_name(f"{path.name}.h5").write_bytes(content)
