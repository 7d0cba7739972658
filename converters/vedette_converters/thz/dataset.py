"""Read labelled shots from one directory per substance, or spectra from an .npz file."""

import logging
import re
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from vedette_converters.request import Request
from vedette_edge.classes import UNKNOWN
from vedette_edge.events import to_valid_unicode
from vedette_hw.errors import InputError
from vedette_hw.thz.reference import attach_reference, read_shots
from vedette_hw.thz.shot import Shot, create_curve

# Maps a substance's name in the open data set to its name in the built-in model.
SHORT_NAMES = {"lactose monohydrate": "lactose"}

# A suffix that starts with a digit is part of the name, as in pellet_0.5mm.
_DATA_SUFFIX = re.compile(
    r"|\.(csv|tsv|txt|dat|asc|xy|prn|thz|tprj|h5|hdf5|gz|xz|\d.*)", re.IGNORECASE
)
_SPECTRUM_SUFFIX = ".spectr.csv"  # which a TeraFlash saves beside each trace
_REFERENCE = re.compile(r"(^|[\W_])ref(erence)?($|[\W_\d])", re.IGNORECASE)
_REFERENCE_DIRECTORY = re.compile(r"ref(erence)?s?", re.IGNORECASE)
_IGNORED_NAME = re.compile(r"\.|(readme|licen[cs]e|notes?)\b", re.IGNORECASE)
_DAY = re.compile(r"(?<!\d)(20\d\d)-?(0[1-9]|1[0-2])-?([0-3]\d)(?!\d)")

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class LabelledShot:
    shot: Shot
    label: str
    group: str  # shots that are not independent: one day, run or parent spectrum


def read_labelled_shots(paths: Sequence[Path], reference: Path | None = None) -> list[LabelledShot]:
    shots: list[LabelledShot] = []
    for path in paths:
        if path.is_file() and path.suffix.lower() == ".npz":
            shots += _read_spectra_table(path)
        elif not path.is_dir():
            raise InputError(
                f"{path} is no directory or .npz file: give one with a subdirectory per substance."
            )
        elif (path / "spectra.npz").is_file():
            shots += _read_spectra_table(path / "spectra.npz")
        else:
            directories = [
                entry
                for entry in _list_entries(path)
                if entry.is_dir() and not _is_reference(entry)
            ]
            # Directories named by date are runs of one substance.
            if all(_DAY.match(directory.name) for directory in directories):
                directories = [path]
            for directory in directories:
                shots += _read_substance(directory, path, reference)
    if not shots:
        raise InputError(
            f"There are no THz shots in {paths[0]}: give a directory for each substance."
        )
    return shots


def read_training_shots(request: Request, reference: Path | None = None) -> list[LabelledShot]:
    if request.targets:
        raise InputError("A THz model takes its labels from directory names: leave out --target.")
    shots = read_labelled_shots(request.data, reference)
    if any(shot.label.casefold() == UNKNOWN for shot in shots):
        raise InputError(f"{UNKNOWN!r} is no substance: rename that directory, or leave it out.")
    return shots


def normalize_labels(labels: Iterable[str], shots: Sequence[LabelledShot]) -> list[LabelledShot]:
    """Replace each shot's label with the entry of `labels` that matches it, ignoring case."""
    spellings = {label.casefold(): label for label in labels}
    spellings = {
        long: spellings[short] for long, short in SHORT_NAMES.items() if short in spellings
    } | spellings
    return [replace(shot, label=spellings.get(shot.label.casefold(), shot.label)) for shot in shots]


def _list_entries(directory: Path) -> list[Path]:
    return sorted(path for path in directory.iterdir() if not _IGNORED_NAME.match(path.name))


def _is_reference(path: Path) -> bool:
    return bool(_REFERENCE.search(path.stem) or _REFERENCE_DIRECTORY.fullmatch(path.name))


def _list_data_files(directory: Path) -> list[Path]:
    files = [entry for entry in _list_entries(directory) if entry.is_file()]
    return [
        path
        for path in files
        if _DATA_SUFFIX.fullmatch(path.suffix) and not path.name.endswith(_SPECTRUM_SUFFIX)
    ]


def _parse_day(text: str) -> str | None:
    return "-".join(match.groups()) if (match := _DAY.search(text)) else None


def _read_substance(
    directory: Path, root: Path, default_reference: Path | None
) -> Iterator[LabelledShot]:
    label = to_valid_unicode(directory.resolve().name)
    for run in [directory, *sorted(path for path in directory.rglob("[!.]*") if path.is_dir())]:
        if run != directory and _REFERENCE_DIRECTORY.fullmatch(run.name):
            continue
        search_directories = [run, *run.parents[: len(run.relative_to(root).parts)]]
        references = _find_references(search_directories)
        files = _list_data_files(run)
        if ignored := sorted(filter(Path.is_file, set(_list_entries(run)) - set(files))):
            log.warning("Ignored %d files by their names, such as %s.", len(ignored), ignored[0])
        for path in files:
            if _is_reference(path) or (
                default_reference and path.resolve() == default_reference.resolve()
            ):
                continue
            relative_path = path.relative_to(directory)
            for shot in read_shots(path):
                reference = None
                if shot.sample and not shot.reference:
                    reference = (
                        _select_reference(path, references) if references else default_reference
                    )
                day = _parse_day(str(relative_path)) or _parse_day(str(shot.facts.get("measured")))
                group = day or (
                    relative_path.parts[0] if run != directory else f"{label}/{relative_path}"
                )
                yield LabelledShot(attach_reference(shot, reference, path), label, group)


def _find_references(directories: Iterable[Path]) -> list[Path]:
    """Return the reference files of the first directory that has any."""
    for directory in directories:
        if references := list(filter(_is_reference, _list_data_files(directory))):
            return references
    return []


def _select_reference(path: Path, references: list[Path]) -> Path:
    """Return the reference whose name shares the most text with that of `path`."""
    words = set(re.findall(r"[^\W_]+", f"{path.parent.name} {path.stem}".lower()))

    def score_similarity(reference: Path) -> tuple[int, bool, int]:
        reference_words = set(re.findall(r"[^\W_]+", reference.stem.lower()))
        day = _parse_day(reference.stem)
        is_same_day = day is not None and day == _parse_day(path.stem)
        return sum(map(len, reference_words & words)), is_same_day, -len(reference_words - words)

    best, *others = sorted(references, key=score_similarity, reverse=True)
    if others and score_similarity(best) == score_similarity(others[0]):
        raise InputError(
            f"{best.name} and {others[0].name} could both be the reference of {path}: "
            "give each run a directory of its own, or put the run's name in its files' names."
        )
    return best


def _read_spectra_table(path: Path) -> Iterator[LabelledShot]:
    try:
        with np.load(path) as file:
            frequency_thz, spectra, labels = file["freq_thz"], file["absorption"], file["label"]
            groups = file["group"] if "group" in file else np.arange(len(labels))
        for spectrum, label, group in zip(spectra, labels.astype(str), groups, strict=True):
            shot = Shot(absorption=create_curve(frequency_thz, spectrum, path))
            yield LabelledShot(shot, str(label), f"{label}/{group}")
    except (OSError, KeyError, ValueError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{path} is no table of spectra ({error}): give the arrays freq_thz, absorption, "
            "label and, if you have it, group."
        ) from error
