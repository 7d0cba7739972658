"""Score the THz application through its commands: int8, default settings.

python benchmarks/score_thz.py [outside] [pku] [left_out] [empa] [--arch NAME] [--folds N]

The public recordings are under VEDETTE_DATA. A bundle that is already in --work is used again.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

DATA = Path(os.environ.get("VEDETTE_DATA", Path(__file__).parents[2] / "shared" / "data")) / "thz"
PLASTICS = {"1": "PET", "3": "PVC", "5": "PP", "6": "PS"}
PKU_FOLDS = 5
TUNING_BASES = ("5-Methylcytosine", "Cytosine", "Thymine")


def run_command(name, *arguments):
    line = [str(Path(sys.executable).with_name(name)), *map(str, arguments)]
    result = subprocess.run(line, capture_output=True, text=True, check=False)
    if result.returncode:
        raise RuntimeError(result.stderr)
    return result.stdout


def identify_files(model, files, reference=None):
    flags = ["--reference", reference] if reference else []
    lines = run_command("edge-run", "--model", model, *flags, "--input", *files).splitlines()
    return [event for event in map(json.loads, lines) if event["kind"] == "identification"]


def train_bundle(data, bundle, architecture):
    if not bundle.exists():
        run_command("edge-train", "thz", data, "--once", "--arch", architecture, "--out", bundle)
    return bundle


def print_accuracy(title, y_true, events):
    wrong = Counter((a, e["label"]) for a, e in zip(y_true, events, strict=True) if a != e["label"])
    print(
        f"{title}: {1 - wrong.total() / len(y_true):.2%} of {len(y_true)} {dict(wrong)}", flush=True
    )


def write_spectrum_files(directory, table, rows):
    directory.mkdir(exist_ok=True)
    for row in rows:
        if not (directory / f"{row}.txt").exists():
            columns = np.column_stack([table["freq_thz"], table["absorption"][row]])
            np.savetxt(directory / f"{row}.txt", columns, "%.6g")
    return [directory / f"{row}.txt" for row in rows]


def train_on_spectra(work, name, table, chosen, architecture):
    """Train as a user would: one directory of two-column files per substance, with no groups."""
    rows = np.flatnonzero(chosen)
    with tempfile.TemporaryDirectory() as directory:
        for row, path in zip(
            rows, write_spectrum_files(work / "spectra", table, rows), strict=True
        ):
            (label_directory := Path(directory, table["label"][row])).mkdir(exist_ok=True)
            (label_directory / path.name).symlink_to(path.resolve())
        return train_bundle(directory, work / f"{name}-{architecture}.bundle", architecture)


def score_outside(work, _options):
    """The built-in model, on other laboratories' files."""
    cambridge, catx = DATA / "cambridge_thzpy", DATA / "catx_vendor_formats"
    menlo = sorted((catx / "MenloSystems").iterdir())
    silicon, air, _, humid = menlo
    self_contained = [
        *cambridge.glob("*.thz"),
        *catx.glob("TeraView/*/*"),
        *catx.glob("Toptica/Gua*"),
    ]
    for event in [
        *identify_files("thz", self_contained),
        *identify_files("thz", [cambridge / "lactose.csv"], cambridge / "ptfe.csv"),
        *identify_files("thz", menlo, air),
        *identify_files("thz", [humid], silicon),
    ]:
        print(Path(event["input"]).name, event["label"], event["candidates"][:1], event["reason"])
    events = [
        event
        for reference in sorted(DATA.glob("empa_polymers/*/ref_*"))
        for event in identify_files("thz", reference.parent.glob("[0-9]*.csv"), reference)
    ]
    print_accuracy("Empa plastics called unknown", ["unknown"] * len(events), events)
    table = dict(np.load(DATA / "pku_nucleobases6" / "spectra.npz"))
    is_tuning = np.isin(table["label"], TUNING_BASES)
    for half, chosen in (("used for settings", is_tuning), ("held out", ~is_tuning)):
        events = identify_files(
            "thz", write_spectrum_files(work / "bases", table, np.flatnonzero(chosen))
        )
        print_accuracy(f"Nucleobases {half}, called unknown", ["unknown"] * len(events), events)


def score_pku(work, options):
    """Five-fold cross-validation by group. Lysine has one group, which is always trained on."""
    table = dict(np.load(DATA / "pku_bio10" / "spectra.npz"))
    labels, groups, folds = table["label"], table["group"], np.full(len(table["label"]), -1)
    rng = np.random.default_rng(1)
    for label in np.unique(labels):
        label_groups = rng.permutation(np.unique(groups[labels == label]))
        for index, group in enumerate(label_groups if len(label_groups) > 1 else []):
            folds[(labels == label) & (groups == group)] = index % PKU_FOLDS
    y_true, events = [], []
    for fold in range(PKU_FOLDS)[: options.folds]:
        bundle = train_on_spectra(work, f"pku-{fold}", table, folds != fold, options.arch)
        rows = np.flatnonzero(folds == fold)
        y_true += labels[rows].tolist()
        events += identify_files(bundle, write_spectrum_files(work / "spectra", table, rows))
        print_accuracy(f"pku_bio10, {options.arch}, {fold + 1} folds", y_true, events)
    print_accuracy(
        "By the first candidate alone", y_true, [(e["candidates"] or [e])[0] for e in events]
    )


def score_left_out(work, options):
    """Leave out each substance or, with --folds N, every Nth, and expect `unknown` for it."""
    table, events = dict(np.load(DATA / "pku_bio10" / "spectra.npz")), []
    labels = np.unique(table["label"])
    count = options.folds or len(labels)
    for fold in range(count):
        absent = labels[fold::count]
        is_known = ~np.isin(table["label"], absent)
        bundle = train_on_spectra(work, f"out-{fold}-of-{count}", table, is_known, options.arch)
        rows = np.flatnonzero(~is_known)
        fold_events = identify_files(bundle, write_spectrum_files(work / "spectra", table, rows))
        for label in absent:
            label_events = [
                e for e, row in zip(fold_events, rows, strict=True) if table["label"][row] == label
            ]
            print_accuracy(
                f"{label} left out, called unknown", ["unknown"] * len(label_events), label_events
            )
        events += fold_events
    print_accuracy("All left out, called unknown", ["unknown"] * len(events), events)


def score_empa(work, options):
    """Hold out each day or, with --folds N, every Nth. The file names hide the thickness."""
    shots = [
        p for p in sorted(DATA.glob("empa_polymers/*/*.csv")) if p.name.split("_")[0] in PLASTICS
    ]
    days = sorted({path.parent.name[:8] for path in shots})
    count = options.folds or len(days)
    y_true, events = [], []
    for fold in range(count):
        directory, validation_days = work / f"empa-{fold}-of-{count}", days[fold::count]
        for number, path in enumerate(shots):
            run = directory / PLASTICS[path.name[0]] / path.parent.name
            if path.parent.name[:8] not in validation_days and not (run / f"{number}.csv").exists():
                run.mkdir(parents=True, exist_ok=True)
                (run / f"{number}.csv").symlink_to(path)
                (run / "ref.csv").write_bytes(next(path.parent.glob("ref_*")).read_bytes())
        bundle = train_bundle(
            directory, work / f"{directory.name}-{options.arch}.bundle", options.arch
        )
        for run in sorted(
            {path.parent for path in shots if path.parent.name[:8] in validation_days}
        ):
            run_shots = [path for path in shots if path.parent == run]
            y_true += [PLASTICS[path.name[0]] for path in run_shots]
            events += identify_files(bundle, run_shots, next(run.glob("ref_*")))
        print_accuracy(f"empa_polymers, {fold + 1} of {count} folds", y_true, events)


if __name__ == "__main__":
    parts = {
        "outside": score_outside,
        "pku": score_pku,
        "left_out": score_left_out,
        "empa": score_empa,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--arch", default="peaks")
    parser.add_argument("--folds", type=int)
    parser.add_argument("--work", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (work := arguments.work or Path(scratch)).mkdir(parents=True, exist_ok=True)
        for name in arguments.parts:
            parts[name](work, arguments)
