"""Infer the role of a column or dataset from its name."""

import re
from collections.abc import Sequence

_REFERENCE = re.compile(r"ref(?![lr])")  # not reflected, nor refractive
_EMPTY_BEAM = re.compile(r"^(air|background|bkg|empty)\b")
_UNCERTAINTY = re.compile(r"(?<![a-z])(err|std|sd\b|sigma|uncert|deviation)|±")


def find_reference_names(names: Sequence[str]) -> set[str]:
    """Return the names that contain "ref" or, failing that, those of empty-beam shots."""
    explicit_names = {name for name in names if _REFERENCE.search(name.casefold())}
    return explicit_names or {name for name in names if _EMPTY_BEAM.search(name.casefold())}


def is_uncertainty_name(name: str) -> bool:
    return bool(_UNCERTAINTY.search(name.casefold()))
