"""Derive gate labels from the reflectivity before and after the operator's clutter filter."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from vedette_edge.events import to_valid_unicode
from vedette_hw.errors import InputError
from vedette_hw.files.archive.discovery import list_visible_files
from vedette_hw.radar.sweep import Dbz, Mask, Sweep

SCORED_DBZ = 20.0  # below this, filters also remove noise, insects and the edges of rain
REMOVED_DB = 10.0
KEPT_DB = 3.0


@dataclass(frozen=True, eq=False)
class LabelledSweep:
    sweep: Sweep
    filtered: Dbz

    @cached_property
    def loss_db(self) -> Dbz:
        loss: Dbz = np.where(np.isnan(self.filtered), np.inf, self.sweep.dbz - self.filtered)
        return loss

    @cached_property
    def clutter(self) -> Mask:
        return (self.sweep.dbz >= SCORED_DBZ) & (self.loss_db >= REMOVED_DB)

    @cached_property
    def kept(self) -> Mask:
        return (self.sweep.dbz >= SCORED_DBZ) & (self.loss_db <= KEPT_DB)

    @property
    def radar(self) -> str:
        """The radar's name in the file, or else the name of the file's directory."""
        directory = Path(self.sweep.path or "").resolve().parent
        return to_valid_unicode(self.sweep.radar or directory.name)


def list_data_files(paths: Sequence[Path]) -> list[Path]:
    """Return the files in `paths`, and the HDF5 files below its directories."""
    import h5py

    files: list[Path] = []
    for path in paths:
        if path.is_dir():
            files += filter(h5py.is_hdf5, list_visible_files(path))
        elif path.is_file():
            files.append(path)
        else:
            raise InputError(f"{path} does not exist: check the path.")
    return files


def read_labelled_sweeps(files: Sequence[Path]) -> Iterator[LabelledSweep]:
    from vedette_hw.radar.hdf5.volume import read_sweep_pairs

    is_empty = True
    for path in files:
        for pair in read_sweep_pairs(path):
            is_empty = False
            yield LabelledSweep(*pair)
    if is_empty:
        raise InputError(
            "No sweep holds reflectivity both before and after the clutter filter, so there are "
            "no labels: give files with TH and DBZH, or their like."
        )
