import io
import json
import os
import random
import zipfile
from dataclasses import replace

import msgspec
import numpy as np
import pytest

from vedette_edge.bundle import load_bundle, open_bundle, pack_bundle
from vedette_edge.bundle.archive import MAX_BYTES
from vedette_edge.bundle.records import flatten_records, restore_records
from vedette_edge.manifest import BundleError, ExpectedInput, Manifest, MismatchError
from vedette_hw.signal import Record, SignalSpec
from vedette_hw.util.plugins import list_plugins


@pytest.fixture(scope="module")
def bundle():
    return load_bundle("gas")


def replace_members(bundle, changes):
    with zipfile.ZipFile(io.BytesIO(pack_bundle(bundle))) as archive:
        members = {name: archive.read(name) for name in archive.namelist()} | changes
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            if content is not None:
                archive.writestr(name, content)
    return packed.getvalue()


def replace_manifest_fields(bundle, **fields):
    manifest = msgspec.to_builtins(bundle.manifest) | fields
    return replace_members(bundle, {"manifest.json": json.dumps(manifest)})


def get_refusal_message(packed):
    with pytest.raises(BundleError) as caught:
        open_bundle(packed, "x.bundle")
    assert "x.bundle" in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize("name", list_plugins("application"))
def test_built_in_bundles_are_full_int8_and_repack_unchanged(name):
    bundle = load_bundle(name)
    assert all(not model.list_float_tensors() for model in bundle.create_models().values())
    assert pack_bundle(open_bundle(pack_bundle(bundle), name)) == pack_bundle(bundle)


def test_corrupt_or_truncated_file_is_refused_or_loads_intact(bundle):
    packed, generator = pack_bundle(bundle), random.Random(0)
    offsets = [*generator.sample(range(len(packed)), 60), *range(len(packed) - 120, len(packed))]
    for offset in offsets:
        assert "damaged" in get_refusal_message(packed[:offset])
        changed = bytearray(packed)
        changed[offset] ^= 1 << generator.randrange(8)
        try:
            loaded = open_bundle(bytes(changed), "x")
        except BundleError:
            continue
        assert (loaded.manifest, loaded.flatbuffers) == (bundle.manifest, bundle.flatbuffers)


def test_newer_format_is_reported_before_schema_errors(bundle):
    assert "(format 99;" in get_refusal_message(
        replace_manifest_fields(bundle, format=99, input="other")
    )


def test_oversized_bundle_is_refused(bundle):
    assert "too large" in get_refusal_message(replace_members(bundle, {"bomb": bytes(MAX_BYTES)}))
    assert "too large" in get_refusal_message(bytes(MAX_BYTES + 1))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"manifest.json": None}, "manifest.json is missing"),
        ({"manifest.json": "[" * 100_000}, "damaged"),
        ({"../outside": "x"}, "path outside"),
        ({"answers/0/samples.npy": "x"}, "damaged"),
    ],
    ids=["missing", "deep", "outside", "array"],
)
def test_bad_members_are_refused(bundle, changes, cause):
    assert cause in get_refusal_message(replace_members(bundle, changes))


def test_pickle_is_never_loaded(bundle):
    content = io.BytesIO()
    np.save(content, np.array([{}], object))
    assert "pickle" in get_refusal_message(
        replace_members(bundle, {"answers/0/samples.npy": content.getvalue()})
    )


def test_inconsistent_parts_are_refused(bundle):
    assert "no application named" in get_refusal_message(
        replace_manifest_fields(bundle, application="sonar")
    )
    assert "settings" in get_refusal_message(replace_manifest_fields(bundle, settings={}))
    for content, cause in [
        (b"not a model", "cannot load"),
        (next(iter(load_bundle("infrasound").flatbuffers.values())), "shape"),
    ]:
        flatbuffers = dict.fromkeys(bundle.flatbuffers, content)
        assert cause in get_refusal_message(pack_bundle(replace(bundle, flatbuffers=flatbuffers)))


def test_known_answer_tolerance(bundle):
    def shift_scores(steps):
        models = bundle.create_models()
        answers = [
            replace(
                known,
                scores={n: s + steps * models[n].output_step for n, s in known.scores.items()},
            )
            for known in bundle.known_answers
        ]
        return pack_bundle(replace(bundle, known_answers=answers))

    assert open_bundle(shift_scores(1), "x").manifest == bundle.manifest
    assert "come out wrong" in get_refusal_message(shift_scores(4))
    assert "come out wrong" in get_refusal_message(shift_scores(np.nan))
    assert "no known answers" in get_refusal_message(pack_bundle(replace(bundle, known_answers=())))


def test_record_with_non_utf8_file_name_is_serialized():
    name = os.fsdecode(b"shot\xe4.csv")
    record = Record({"trace": np.arange(3.0)}, {"shot": name}, name)
    (restored,) = restore_records(flatten_records([record]))
    assert (restored.path, restored.facts) == (r"shot\xe4.csv", {"shot": r"shot\xe4.csv"})


MANIFEST = Manifest(
    application="gas", input=ExpectedInput.from_spec(SignalSpec(("a", "b"), 2, "Pa"))
)


def test_columns_are_matched_by_name_and_extra_ones_ignored():
    columns, spec = MANIFEST.select(SignalSpec(("B", "extra", "A"), 2.05))
    assert (columns, spec.channels) == ([2, 0], ("a", "b"))


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        (SignalSpec(("a", "c"), 2), "needs the channels b,"),
        (SignalSpec(("ch1", "ch2"), 2), "--channels"),
        (SignalSpec(("a", "b"), 20), "runs at 20 Hz"),
        (SignalSpec(("a", "b"), 2, "counts"), "gives counts"),
    ],
)
def test_mismatched_source_is_refused(spec, cause):
    with pytest.raises(MismatchError, match=cause):
        MANIFEST.select(spec)
