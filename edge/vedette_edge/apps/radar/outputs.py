"""Write the optional output files: masks, pictures and cleaned copies."""

import io
import os
import re
import zlib
from pathlib import Path

import numpy as np

from vedette_edge.apps.radar.options import Options
from vedette_edge.apps.radar.plots import render_png
from vedette_edge.events import format_iso_time
from vedette_hw.errors import InputError
from vedette_hw.radar.sweep import PICTURE, Mask, Sweep
from vedette_hw.util.files import describe_storage_error, write_durably

OUTPUT_FIELDS = ("mask", "picture", "cleaned")  # the event fields that hold the paths
_MAX_STEM_BYTES = 180
_MAX_SUFFIX_BYTES = 32
_SURROGATE = re.compile(r"[\ud800-\udfff]")


class OutputWriter:
    """Each file name ends in a checksum of the content, so no other file is overwritten."""

    def __init__(self, options: Options, model_title: str) -> None:
        self._options, self._model_title = options, model_title
        self._volume_path: str | None = None
        self._volume_masks: dict[int, Mask] = {}  # by sweep number
        for directory in (options.masks_dir, options.pictures_dir, options.cleaned_dir):
            if directory:
                _check_writable(directory)

    def write_outputs(self, sweep: Sweep, mask: Mask) -> tuple[dict[str, str | None], list[str]]:
        """Return the path or None for each of `OUTPUT_FIELDS`, and the write errors."""
        paths: dict[str, str | None] = dict.fromkeys(OUTPUT_FIELDS)
        errors = []
        writers = (self._write_mask, self._write_picture, self._write_cleaned_copy)
        for field, write in zip(OUTPUT_FIELDS, writers, strict=True):
            try:
                paths[field] = write(sweep, mask)
            except InputError as error:
                errors.append(str(error))
        return paths, errors

    def _write_mask(self, sweep: Sweep, mask: Mask) -> str | None:
        if not (directory := self._options.masks_dir):
            return None
        content = io.BytesIO()
        np.save(content, mask)
        return _write_file(directory, _format_sweep_name(sweep), ".npy", content.getvalue())

    def _write_picture(self, sweep: Sweep, mask: Mask) -> str | None:
        if not (directory := self._options.pictures_dir) or not mask.any():
            return None
        return _write_file(directory, _format_sweep_name(sweep), ".png", render_png(sweep, mask))

    def _write_cleaned_copy(self, sweep: Sweep, mask: Mask) -> str | None:
        """Write the copy at the last sweep of a file, provided that all its sweeps arrived."""
        directory = self._options.cleaned_dir
        if not directory or not sweep.path or sweep.quantity == PICTURE:
            return None
        if sweep.number == 1 or sweep.path != self._volume_path:
            self._volume_path, self._volume_masks = sweep.path, {}
        # A mask of `--arch regions` covers whole cells, including their weak and empty gates.
        self._volume_masks[sweep.number] = mask & (sweep.dbz >= self._options.min_dbz)
        if len(self._volume_masks) < sweep.count:
            return None
        from vedette_hw.radar.hdf5.cleaned import create_cleaned_copy  # imports h5py

        masks, self._volume_masks = self._volume_masks, {}
        author = f"Vedette, model {self._model_title}"
        if not (content := create_cleaned_copy(Path(sweep.path), masks, author)):
            return None
        stem, suffix = _split_source_name(sweep)
        return _write_file(directory, f"{stem}_cleaned", suffix, content)


def _check_writable(directory: str) -> None:
    path = Path(directory).resolve()
    existing = next(filter(os.path.exists, (path, *path.parents)))
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise InputError(f"No files can be written into {directory}: give another directory.")


def _split_source_name(sweep: Sweep) -> tuple[str, str]:
    """Return the stem and suffix of the sweep's file, as valid UTF-8 of bounded length."""
    name = (sweep.path or "sweep").removesuffix(".gz").removesuffix(".xz")
    path = Path(_SURROGATE.sub("_", name))
    return _truncate_text(path.stem, _MAX_STEM_BYTES), _truncate_text(
        path.suffix, _MAX_SUFFIX_BYTES
    )


def _truncate_text(text: str, max_bytes: int) -> str:
    return text.encode()[:max_bytes].decode(errors="ignore")


def _format_sweep_name(sweep: Sweep) -> str:
    timestamp = format_iso_time(sweep.time_s)[:19].replace("-", "").replace(":", "")
    return f"{_split_source_name(sweep)[0]}_{sweep.number:02}_{timestamp}Z"


def _write_file(directory: str, stem: str, suffix: str, content: bytes) -> str:
    path = Path(directory, f"{stem}_{zlib.crc32(content):08x}{suffix}")
    try:
        write_durably(path, content)
    except OSError as error:
        raise InputError(
            f"Cannot write into {directory} {describe_storage_error(error)}."
        ) from error
    return str(path)
