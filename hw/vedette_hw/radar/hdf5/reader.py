"""The reader plug-in for radar data files. h5py is imported only for an HDF5 file."""

from collections.abc import Iterator
from pathlib import Path

from vedette_hw.errors import InputError
from vedette_hw.files.hdf5 import SIGNATURE
from vedette_hw.files.streams import open_bytes
from vedette_hw.signal import Item
from vedette_hw.source import Reader, SourceOptions

_CONVERSION_ADVICE = "convert it to ODIM_H5 or CfRadial, as RadxConvert and xradar can"
_UNSUPPORTED_FORMATS = {
    (b"CDF\x01", b"CDF\x02", b"CDF\x05"): "NetCDF-3: convert it with `nccopy -k nc4`",
    (b"AR2V00", b"ARCHIVE2."): f"NEXRAD Level II: {_CONVERSION_ADVICE}",
    (b"<volume ",): f"a Rainbow volume: {_CONVERSION_ADVICE}",
    (b"RSTM",): "CINRAD base data: convert it to CfRadial, or give pictures of it",
}


def _describe_unsupported_format(head: bytes) -> str | None:
    return next(
        (
            description
            for signatures, description in _UNSUPPORTED_FORMATS.items()
            if head.startswith(signatures)
        ),
        None,
    )


def _matches_signature(head: bytes) -> bool:
    return head.startswith(SIGNATURE) or _describe_unsupported_format(head) is not None


def _confirm_format(path: Path, _options: SourceOptions) -> bool:
    with open_bytes(path) as stream:
        if description := _describe_unsupported_format(stream.read(16)):
            raise InputError(f"{path} cannot be read, since it is {description}.")
    from vedette_hw.radar.hdf5.volume import is_radar_file

    return is_radar_file(path)


def _read_chunks(path: Path, _options: SourceOptions) -> Iterator[Item]:
    from vedette_hw.radar.hdf5.volume import read_sweeps

    return (sweep.to_chunk() for sweep in read_sweeps(path))


READER = Reader(_matches_signature, _read_chunks, confirms=_confirm_format)
