from releases import load_builtin, patch_validation_to_fork
from vedette_edge.application import Site
from vedette_edge.models.validation import ValidationRequest, validate_bundle
from vedette_edge.pipeline import Pipeline


def test_candidate_writes_no_output_files(tmp_path, monkeypatch):
    patch_validation_to_fork(monkeypatch)
    monkeypatch.chdir(tmp_path)
    bundle, options = load_builtin("radar"), {"masks_dir": str(tmp_path / "masks")}
    sweep = bundle.known_answers[0].to_chunk()[:1]
    request = ValidationRequest("radar", "candidate", sweep, options={"radar": options})
    assert validate_bundle(request).title == bundle.title
    assert list(tmp_path.iterdir()) == []
    Pipeline(bundle, sweep.spec, site=Site(options)).push_chunk(sweep)
    assert len(list(tmp_path.glob("masks/*.npy"))) == 1
