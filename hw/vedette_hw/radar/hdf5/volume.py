"""Read the sweeps of a radar file in any of the HDF5 formats, in a child process."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from vedette_hw.errors import InputError
from vedette_hw.files.hdf5 import CORRUPTION_ERRORS, Node, open_hdf5
from vedette_hw.files.isolated import read_isolated
from vedette_hw.radar.hdf5 import cfradial, gamic, odim
from vedette_hw.radar.hdf5.layout import (
    MAX_SWEEPS,
    Layout,
    LayoutError,
    LayoutReaders,
    read_attribute,
)
from vedette_hw.radar.sweep import Dbz, Sweep

CLEANED_ATTRIBUTE = "clutter_removed_by"  # on the root group of a cleaned copy
_FORMATS = (odim, gamic, cfradial)
_MAX_TIME_S = 2.5e11  # near the year 9999


@contextmanager
def _open_volume(path: Path) -> Iterator[Node]:
    try:
        with open_hdf5(path) as file:
            yield file
    except CORRUPTION_ERRORS as error:
        raise InputError(
            f"{path} is a damaged or cut-off HDF5 file ({error}): copy it again."
        ) from error


def is_radar_file(path: Path) -> bool:
    (is_known,) = read_isolated(_detect_format, path)
    return is_known


def _detect_format(path: Path) -> Iterator[bool]:
    with _open_volume(path) as file:
        yield any(file_format.is_supported(file) for file_format in _FORMATS)


def list_layouts(file: Node) -> LayoutReaders:
    file_format = next(
        (file_format for file_format in _FORMATS if file_format.is_supported(file)), None
    )
    layout_readers: LayoutReaders = file_format.list_layouts(file) if file_format else []
    if not 0 < len(layout_readers) <= MAX_SWEEPS:
        raise LayoutError(f"it holds {f'over {MAX_SWEEPS}' if layout_readers else 'no'} sweeps")
    return layout_readers


def read_sweeps(path: Path) -> Iterator[Sweep]:
    """Yield each sweep, unfiltered if possible. Corrupt sweeps raise `InputError` at the end."""
    return (sweep for sweep, _ in read_isolated(partial(_read_volume, with_filtered=False), path))


def read_sweep_pairs(path: Path) -> Iterator[tuple[Sweep, Dbz]]:
    """Yield each sweep that has both reflectivities, with the filtered one."""
    for sweep, filtered in read_isolated(partial(_read_volume, with_filtered=True), path):
        if filtered is not None and not sweep.unusable:
            yield sweep, filtered


def _read_volume(path: Path, with_filtered: bool) -> Iterator[tuple[Sweep, Dbz | None]]:
    errors = []
    with _open_volume(path) as file:
        try:
            layout_readers = list_layouts(file)
        except LayoutError as error:
            raise InputError(
                f"{path} cannot be used, since {error}: give a volume or scan of PPI sweeps."
            ) from error
        for number, read_layout in enumerate(layout_readers, 1):
            try:
                layout = read_layout()
                # The cleared gates of a cleaned copy would be classified as clutter.
                if read_attribute(CLEANED_ATTRIBUTE, file, default=None):
                    layout = replace(layout, skip_reason="This file is a cleaned copy.")
                sweep = _read_sweep(layout, number, len(layout_readers), path)
                filtered_field = layout.filtered if with_filtered and layout.unfiltered else None
                filtered = (
                    filtered_field.read_dbz()[layout.sort_rays()[0]] if filtered_field else None
                )
            except (LayoutError, *CORRUPTION_ERRORS) as error:
                errors.append(f"Sweep {number} of {path} cannot be read ({error})")
            else:
                yield sweep, filtered
    if errors:
        others = f", nor can {len(errors) - 1} more" if errors[1:] else ""
        raise InputError(f"{errors[0]}{others}: copy or export the file again.")


def _read_sweep(layout: Layout, number: int, count: int, path: Path) -> Sweep:
    if not 0 <= layout.time_s < _MAX_TIME_S:
        raise LayoutError("its time is impossible")
    order, azimuths_deg = layout.sort_rays()
    field = layout.unfiltered or layout.filtered
    shape = len(order), layout.gate_count
    return Sweep(
        dbz=field.read_dbz()[order] if field else np.full(shape, np.nan, np.float32),
        azimuths_deg=azimuths_deg,
        gate_m=layout.gate_m,
        start_m=layout.start_m,
        time_s=layout.time_s,
        elevation_deg=layout.elevation_deg - 360 * (layout.elevation_deg > 270),
        quantity=field.name if field else None,
        is_filtered=layout.unfiltered is None if field else None,
        radar=layout.radar,
        number=number,
        count=count,
        unusable=layout.skip_reason or (None if field else "This sweep has no reflectivity."),
        path=str(path),
    )
