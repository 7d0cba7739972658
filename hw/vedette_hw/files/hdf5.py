"""Open HDF5 files, plain or compressed. h5py is imported on first use.

Untrusted files should be read through `vedette_hw.files.isolated`.
"""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from vedette_hw.files.streams import open_bytes, read_all_bytes

SIGNATURE = b"\x89HDF\r\n\x1a\n"
MAX_MEGABYTES_IN_MEMORY = 512
# What h5py and NumPy raise for members that are corrupt, absent or of the wrong type.
CORRUPTION_ERRORS = (
    OSError,
    LookupError,
    ValueError,
    TypeError,
    AttributeError,
    RuntimeError,
    ArithmeticError,
)

type Node = Any  # an h5py file, group or dataset


@contextmanager
def open_hdf5(path: Path) -> Iterator[Node]:
    """Open `path` read-only. A gzip or xz file is decompressed into memory, since HDF5 seeks."""
    import h5py

    with open_bytes(path) as stream:
        is_plain = isinstance(stream, io.BufferedReader)
        content = stream if is_plain else io.BytesIO(read_all_bytes(path, MAX_MEGABYTES_IN_MEMORY))
        with h5py.File(content, "r") as file:
            yield file


def list_link_names(group: Node) -> list[bytes]:
    """Return the sorted member names of `group`, which need not be valid UTF-8.

    Iterating over an h5py group sorts inside the HDF5 library, which can crash on a corrupt file.
    """
    import h5py

    names: list[bytes] = []
    group.id.links.iterate(names.append, order=h5py.h5.ITER_NATIVE)
    return sorted(names)
