"""Bundles: the unit that is trained, shipped and updated."""

from pathlib import Path

from vedette_edge.application import Application
from vedette_edge.bundle.archive import MAX_BYTES, pack_bundle, unpack_bundle
from vedette_edge.bundle.contents import Bundle, KnownAnswer
from vedette_edge.manifest import BundleError
from vedette_hw.errors import InputError
from vedette_hw.util.plugins import list_plugins, load_plugin

__all__ = [
    "Bundle",
    "KnownAnswer",
    "load_bundle",
    "open_bundle",
    "pack_bundle",
    "read_bundle_bytes",
]


def load_bundle(model: str | Path) -> Bundle:
    """Load and verify a bundle file, or a built-in bundle by its application's name."""
    return open_bundle(read_bundle_bytes(model), str(model))


def read_bundle_bytes(model: str | Path) -> bytes:
    """Read at most `MAX_BYTES` + 1, which is enough for `open_bundle` to refuse a larger file."""
    path = Path(model)
    if isinstance(model, str) and model in list_plugins("application"):
        application: Application = load_plugin("application", model)
        path = application.builtin or path
    try:
        with path.open("rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise BundleError(
            f"Cannot read the model {model} ({error.strerror}): give a bundle file, "
            f"or one of {', '.join(list_plugins('application'))}."
        ) from error


def open_bundle(packed: bytes, name: str) -> Bundle:
    """Unpack a bundle and verify its known answers. `name` identifies it in a `BundleError`."""
    try:
        bundle = unpack_bundle(packed)
        bundle.verify_known_answers()
    except InputError as error:
        raise BundleError(f"The bundle {name} is refused: {str(error).rstrip('.')}.") from error
    except (ValueError, LookupError, ArithmeticError) as error:
        # Settings can match their schema and still be invalid for the stages.
        raise BundleError(
            f"The bundle {name} is refused: its manifest does not fit its models ({error!r})."
        ) from error
    return bundle
