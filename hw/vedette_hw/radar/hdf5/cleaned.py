"""Copy a radar file with its clutter gates set to missing data."""

import io
from collections.abc import Mapping
from pathlib import Path

import h5py
import numpy as np

from vedette_hw.errors import InputError
from vedette_hw.files.hdf5 import CORRUPTION_ERRORS, MAX_MEGABYTES_IN_MEMORY
from vedette_hw.files.streams import read_all_bytes
from vedette_hw.radar.hdf5.layout import Field, LayoutError, read_attribute
from vedette_hw.radar.hdf5.volume import CLEANED_ATTRIBUTE, list_layouts
from vedette_hw.radar.sweep import Mask


def create_cleaned_copy(path: Path, masks: Mapping[int, Mask], author: str) -> bytes | None:
    """Clear both reflectivities under `masks`, which are keyed by sweep number.

    Returns None if `path` is already a cleaned copy.
    """
    content = io.BytesIO(read_all_bytes(path, MAX_MEGABYTES_IN_MEMORY))
    try:
        with h5py.File(content, "r+") as file:
            if read_attribute(CLEANED_ATTRIBUTE, file, default=None):
                return None
            layout_readers = list_layouts(file)
            for number, mask in masks.items():
                layout = layout_readers[number - 1]()
                file_order_mask = mask[np.argsort(layout.sort_rays()[0])]
                for field in (layout.unfiltered, layout.filtered):
                    if field and mask.any():
                        _clear_gates(field, file_order_mask)
            file.attrs[CLEANED_ATTRIBUTE] = np.bytes_(author.encode())
    except (LayoutError, *CORRUPTION_ERRORS) as error:
        raise InputError(f"{path} cannot be cleaned ({error}): export it again.") from error
    return content.getvalue()


def _clear_gates(field: Field, mask: Mask) -> None:
    raw = field.read_raw()
    codes = [*field.missing_codes, np.nan]
    with np.errstate(invalid="ignore"):
        storable = [
            code
            for code in codes
            if raw.dtype.kind == "f" or np.array(code).astype(raw.dtype) == code
        ]
    if not storable:
        raise LayoutError(f"{field.name} has no code for missing data")
    raw[mask] = storable[0]
    field.dataset[field.rows] = raw if field.dataset.ndim == 2 else raw.ravel()
