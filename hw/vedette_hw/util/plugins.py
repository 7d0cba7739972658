"""Find plug-ins by name in the entry-point groups `vedette.<kind>s`, and import them on demand."""

from functools import cache
from importlib.metadata import EntryPoints, entry_points, version
from typing import Any

from vedette_hw.errors import InputError


@cache
def get_installed_version() -> str:
    return version("vedette")


@cache
def _select_entry_points(kind: str) -> EntryPoints:
    return entry_points(group=f"vedette.{kind}s")


def list_plugins(kind: str) -> list[str]:
    return sorted(_select_entry_points(kind).names)


@cache
def load_plugin(kind: str, name: str) -> Any:
    for entry_point in _select_entry_points(kind).select(name=name.lower()):
        return entry_point.load()
    raise InputError(f"There is no {kind} named {name!r}: use {', '.join(list_plugins(kind))}.")
