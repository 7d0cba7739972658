"""The bundle file: a zip of JSON, TFLite and NumPy arrays. No pickle and no code."""

import io
import zipfile
import zlib
from pathlib import PurePosixPath
from tokenize import TokenError
from typing import Any

import msgspec
import numpy as np
from numpy.typing import DTypeLike, NDArray

from vedette_edge.bundle.contents import Bundle, KnownAnswer
from vedette_edge.bundle.records import flatten_records, restore_records
from vedette_edge.manifest import FORMAT_VERSION, BundleError, Manifest
from vedette_hw.signal import Floats, SignalSpec
from vedette_hw.util.versioned import decode_versioned

MAX_BYTES = 64 * 2**20  # packed or unpacked
MAX_MEMBERS = 256


def pack_bundle(bundle: Bundle) -> bytes:
    """Serialize deterministically, so that the digest of the bytes identifies the bundle."""
    members = {
        "manifest.json": msgspec.json.format(msgspec.json.encode(bundle.manifest)),
        **{f"models/{name}.tflite": model for name, model in bundle.flatbuffers.items()},
    }
    for index, answer in enumerate(bundle.known_answers):
        members[f"answers/{index}/spec.json"] = msgspec.json.encode(answer.spec)
        members[f"answers/{index}/samples.npy"] = _encode_array(answer.samples)
        for name, scores in answer.scores.items():
            members[f"answers/{index}/scores/{name}.npy"] = _encode_array(scores)
        for name, array in flatten_records(answer.records).items():
            members[f"answers/{index}/records/{name}.npy"] = _encode_array(array, array.dtype)
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return packed.getvalue()


def unpack_bundle(packed: bytes) -> Bundle:
    members = _read_members(packed)
    try:
        manifest = decode_versioned(members["manifest.json"], Manifest, FORMAT_VERSION, "it")
        paths = [PurePosixPath(name) for name in members]
        models = {path.stem: members[str(path)] for path in paths if path.match("models/*.tflite")}
        directories = [path.parent for path in paths if path.match("answers/*/spec.json")]
        answers = tuple(_parse_known_answer(members, path, list(models)) for path in directories)
    except KeyError as error:
        raise BundleError(f"it is damaged, as {error.args[0]} is missing") from error
    except (msgspec.DecodeError, ValueError, EOFError, RecursionError, MemoryError) as error:
        raise BundleError(f"it is damaged ({error})") from error
    return Bundle(manifest, models, answers)


def _read_members(packed: bytes) -> dict[str, bytes]:
    size_error = BundleError(f"it is too large, over {MAX_BYTES >> 20} MiB or {MAX_MEMBERS} files")
    if len(packed) > MAX_BYTES:
        raise size_error
    try:
        with zipfile.ZipFile(io.BytesIO(packed)) as archive:
            entries = archive.infolist()
            if len(entries) > MAX_MEMBERS or sum(entry.file_size for entry in entries) > MAX_BYTES:
                raise size_error
            return {entry.filename: _read_member(archive, entry) for entry in entries}
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
        raise BundleError(f"it is damaged or is no bundle ({error})") from error


def _read_member(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> bytes:
    path = PurePosixPath(entry.filename)
    if path.is_absolute() or ".." in path.parts:
        raise BundleError(f"it holds a path outside itself, {entry.filename!r}")
    # zipfile bounds its decompression only for these two methods, and only in a sized read.
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise BundleError(f"it packs {entry.filename!r} by a method other than deflate")
    with archive.open(entry) as member:
        return member.read(entry.file_size + 1)


def _parse_known_answer(
    members: dict[str, bytes], directory: PurePosixPath, model_names: list[str]
) -> KnownAnswer:
    spec = msgspec.json.decode(members[f"{directory}/spec.json"], type=SignalSpec)
    samples = _decode_float_array(members[f"{directory}/samples.npy"])
    if samples.shape[1:] != (len(spec.channels),):
        raise ValueError(f"the samples of {directory} do not match their channels")
    scores = {
        name: _decode_float_array(members[f"{directory}/scores/{name}.npy"]) for name in model_names
    }
    arrays = {
        PurePosixPath(name).stem: _decode_array(content)
        for name, content in members.items()
        if name.startswith(f"{directory}/records/")
    }
    return KnownAnswer(spec, samples, scores, restore_records(arrays))


def _decode_array(content: bytes) -> NDArray[Any]:
    try:
        array: NDArray[Any] = np.lib.format.read_array(io.BytesIO(content), allow_pickle=False)
    except (TokenError, SyntaxError, TypeError, OverflowError) as error:  # a header is Python text
        raise ValueError("an array has a bad header") from error
    return array


def _decode_float_array(content: bytes) -> Floats:
    array = _decode_array(content)
    if array.dtype != np.float64 or array.ndim == 0:
        raise ValueError("an array is not of float64")
    return array


def _encode_array(array: NDArray[Any], dtype: DTypeLike = np.float64) -> bytes:
    content = io.BytesIO()
    np.save(content, np.ascontiguousarray(array, dtype), allow_pickle=False)
    return content.getvalue()
