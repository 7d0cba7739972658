"""Save and load a clip: an `.npz` file with the samples, times, spec and records of a chunk."""

import io
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from vedette_edge.bundle.records import flatten_records, restore_records
from vedette_hw.errors import VedetteError
from vedette_hw.signal import Chunk, SignalSpec
from vedette_hw.util.files import write_durably
from vedette_hw.util.versioned import check_format

CLIP_FORMAT = 1

_CORRUPTION_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError)


def get_clip_path(directory: Path, event_id: str) -> Path:
    return directory / f"{event_id}.npz"


def save_clip(path: Path, clip: Chunk) -> None:
    """Raise `NewerFormatError` rather than overwrite a clip of a newer release."""
    with suppress(FileNotFoundError, *_CORRUPTION_ERRORS), path.open("rb") as file:
        check_format(int(np.load(file)["format"]), CLIP_FORMAT, path)
    content = io.BytesIO()
    spec = np.frombuffer(msgspec.json.encode(clip.spec), np.uint8)
    arrays: dict[str, Any] = {"spec": spec, "samples": clip.samples, "times_s": clip.times_s}
    arrays |= flatten_records(clip.records)
    # `owned_files` recognizes a clip by `format` being its first member.
    np.savez_compressed(content, format=CLIP_FORMAT, **arrays)
    write_durably(path, content.getvalue())


def load_clip(path: Path) -> Chunk | None:
    """Return None if the clip does not exist. Raise `VedetteError` if it is corrupt or newer."""
    try:
        with path.open("rb") as file, np.load(file) as arrays:
            check_format(int(arrays["format"]), CLIP_FORMAT, path)
            spec = msgspec.json.decode(arrays["spec"].tobytes(), type=SignalSpec)
            return Chunk(spec, arrays["samples"], arrays["times_s"], restore_records(arrays))
    except FileNotFoundError:
        return None
    except _CORRUPTION_ERRORS as error:
        raise VedetteError(f"The clip {path} is damaged ({error}).") from error
