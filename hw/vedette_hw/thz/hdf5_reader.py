"""The reader plug-in for THz files in HDF5. Only the child process imports h5py."""

from collections.abc import Iterator
from pathlib import Path

from vedette_hw.errors import InputError
from vedette_hw.files.hdf5 import CORRUPTION_ERRORS, SIGNATURE
from vedette_hw.files.isolated import read_isolated
from vedette_hw.signal import Item
from vedette_hw.source import Reader, SourceOptions
from vedette_hw.thz.hdf5.parser import detect_shots, parse_shots
from vedette_hw.thz.reference import iter_shot_chunks


def _confirm_format(path: Path, options: SourceOptions) -> bool:
    try:
        (has_shots,) = read_isolated(detect_shots, path)
    except (InputError, *CORRUPTION_ERRORS):  # reading it will report the corruption
        return options.application == "thz" or path.suffix.lower() in (".thz", ".tprj")
    return has_shots


def _read_chunks(path: Path, options: SourceOptions) -> Iterator[Item]:
    return iter_shot_chunks(read_isolated(parse_shots, path), path, options)


READER = Reader(lambda head: head.startswith(SIGNATURE), _read_chunks, confirms=_confirm_format)
