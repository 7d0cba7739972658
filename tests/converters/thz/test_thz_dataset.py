import os

import numpy as np

from thz_shots import NEW, SUGARS, write_shots
from vedette_converters.thz.dataset import read_labelled_shots
from vedette_converters.thz.examples import build_examples, remove_outliers
from vedette_converters.thz.split import split_examples
from vedette_hw.sim.thz import MATERIALS, Material, encode_toptica_csv, simulate_trace


def test_runs_keep_their_references_and_split_by_group(tmp_path):
    shots = read_labelled_shots([write_shots(tmp_path, SUGARS, (1, 2, 3))])
    assert len(shots) == 24
    assert len({item.shot.reference.y.tobytes() for item in shots}) == 6
    training, validation = split_examples(build_examples(shots), 0)
    assert (len(training), len(validation), len({item.group for item in validation})) == (16, 8, 1)


def test_unrelated_files_are_ignored(tmp_path, caplog):
    run = write_shots(tmp_path, NEW, (1,)) / "new" / "20240101"
    (run / "0.csv").rename(run / "pellet_0.5mm")
    (run / "1.csv").rename(run / "1.xlsx")
    (run / "2.spectr.csv").write_text("Frequency/GHz,Amplitude\n1,2\n2,3\n3,4\n")
    (run / "refs").mkdir()
    (run / "refs" / "old.csv").write_bytes((run / "ref_air.csv").read_bytes())
    assert len(read_labelled_shots([tmp_path], (run / "ref_air.csv").rename(run / "air.csv"))) == 3
    assert "Ignored 2 files" in caplog.text


def test_default_reference_applies_only_to_shots_without_one(tmp_path):
    embedded, default = (simulate_trace(np.random.default_rng(seed)) for seed in (0, 1))
    (run := tmp_path / "data" / "new").mkdir(parents=True)
    np.savetxt(
        run / "a.txt", np.column_stack([*embedded, embedded.y]), header="ps sample reference"
    )
    np.savetxt(run / "b.txt", np.column_stack(embedded))
    np.savetxt(tmp_path / "air.txt", np.column_stack(default))
    shots = read_labelled_shots([run.parent], tmp_path / "air.txt")
    np.testing.assert_allclose([item.shot.reference.y for item in shots], [embedded.y, default.y])


def test_outlier_is_removed(tmp_path):
    data = write_shots(tmp_path, {"lactose": MATERIALS["lactose"]}, shots=5)
    outlier = simulate_trace(np.random.default_rng(0), Material(1.6, 0.0, ((0.4, 2.0, 0.1),)))
    (data / "lactose" / "20240101" / "0.csv").write_bytes(encode_toptica_csv(outlier))
    assert len(remove_outliers(build_examples(read_labelled_shots([data])))) == 9


def test_non_utf8_directory_gives_valid_label(tmp_path):
    data = write_shots(tmp_path, {os.fsdecode(b"caf\xe9"): NEW["new"]}, (1,), 1)
    assert [shot.label for shot in read_labelled_shots([data])] == ["caf\\xe9"]
