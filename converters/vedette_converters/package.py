"""Package a draft as a bundle file, with its name, version and known answers."""

import hashlib
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from vedette_edge.bundle import Bundle, open_bundle, pack_bundle
from vedette_edge.events import to_valid_unicode
from vedette_edge.manifest import Manifest
from vedette_hw.signal import Chunk
from vedette_hw.util.files import write_durably

VERSION_DIGITS = 8

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Draft:
    """The contents of a bundle before packaging.

    Attributes:
        manifest: `write_bundle` sets its name and version.
        flatbuffers: The int8 TFLite models by name.
        excerpts: Short raw recordings that together run every model and kernel. They become the
            known answers.
    """

    manifest: Manifest
    flatbuffers: Mapping[str, bytes]
    excerpts: Sequence[Chunk]


def write_bundle(draft: Draft, path: Path, name: str, version: str | None) -> Bundle:
    """Write and return the bundle. `version` defaults to a digest of the contents."""
    trained_on = tuple(map(to_valid_unicode, draft.manifest.trained_on))  # from file names
    bundle = Bundle(
        msgspec.structs.replace(draft.manifest, trained_on=trained_on), draft.flatbuffers
    )
    version = version or hashlib.sha256(pack_bundle(bundle)).hexdigest()[:VERSION_DIGITS]
    manifest = msgspec.structs.replace(
        bundle.manifest, name=to_valid_unicode(name), version=version
    )
    models = bundle.create_models()
    answers = tuple(bundle.compute_known_answer(excerpt, models) for excerpt in draft.excerpts)
    packed = pack_bundle(replace(bundle, manifest=manifest, known_answers=answers))
    bundle = open_bundle(packed, str(path))
    write_durably(path, packed)
    log.info("Wrote %s to %s (%d kB).", manifest.title, path, len(packed) // 1000)
    return bundle
