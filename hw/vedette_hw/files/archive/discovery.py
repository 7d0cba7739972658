"""Find the recordings in a user's directories."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path

from vedette_hw.errors import InputError
from vedette_hw.files.streams import decode_text

_IGNORED_SUFFIXES = (
    *(".md", ".json", ".xml", ".toml", ".pdf", ".html", ".docx", ".py", ".ipynb", ".db", ".ini"),
    *(".bundle", ".bmelabelinfo", ".npy", ".jsonl", ".part", ".partial", ".tmp", ".md5", ".sha256"),
)
_PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif")
_IGNORED_STEMS = ("readme", "license", "licence", "notes")

log = logging.getLogger(__name__)


def list_visible_files(directory: Path) -> list[Path]:
    """List the files at any depth, except hidden files and those in hidden directories."""

    def raise_input_error(error: OSError) -> None:
        raise InputError(
            f"{error.filename} cannot be read ({error.strerror}): check its permissions."
        )

    files, visited = [], set()
    for parent, subdirectories, names in os.walk(
        directory, onerror=raise_input_error, followlinks=True
    ):
        if (real_path := os.path.realpath(parent)) in visited:  # symlinks may form a cycle
            subdirectories.clear()
            continue
        visited.add(real_path)
        subdirectories[:] = sorted(name for name in subdirectories if not name.startswith("."))
        files += [Path(parent, name) for name in names if not name.startswith(".")]
    return sorted(files)


def list_recording_files(path: Path, excluded_directories: Sequence[Path] = ()) -> list[Path]:
    """Return `path` if it is a file, or else the files under it, without documents and sidecars.

    Pictures are included only if there are no other recordings.
    """
    if not path.is_dir():
        return [path]
    files = [
        file
        for file in list_visible_files(path)
        if file.suffix.lower() not in _IGNORED_SUFFIXES and file.stem.lower() not in _IGNORED_STEMS
        if not any(map(file.is_relative_to, excluded_directories))
    ]
    non_pictures = [file for file in files if file.suffix.lower() not in _PICTURE_SUFFIXES]
    if 0 < len(non_pictures) < len(files):
        log.info("The pictures among the recordings in %s are skipped.", path)
    return non_pictures or files


def list_labelled_files(
    directories: Sequence[Path], error_suffix: str = ""
) -> list[tuple[str, Path]]:
    """List (class, path) for DIRECTORY/CLASS/FILE. `error_suffix` ends the layout error."""
    files = {}
    for directory in directories:
        labelled_files = {
            path.resolve(): (_to_label(path.relative_to(directory).parts[0]), path)
            for path in list_recording_files(directory)
            if directory not in (path, path.parent)
        }
        if not labelled_files:
            raise InputError(
                f"{directory} holds no class directories with recordings: give one laid out "
                f"as CLASS/FILE, such as noise/a.wav{error_suffix}."
            )
        files.update(labelled_files)
    return list(files.values())


def _to_label(directory_name: str) -> str:
    """A name that is not UTF-8 contains surrogates, which a JSON manifest cannot store."""
    return decode_text(os.fsencode(directory_name)).strip().lower()
