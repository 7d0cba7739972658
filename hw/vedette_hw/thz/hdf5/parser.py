"""Parse dotThz files and TeraView projects. Call these functions through `read_isolated`."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from vedette_hw.errors import InputError
from vedette_hw.files.hdf5 import CORRUPTION_ERRORS, Node, list_link_names, open_hdf5
from vedette_hw.signal import Floats
from vedette_hw.thz.roles import find_reference_names
from vedette_hw.thz.shot import MAX_POINTS, Curve, Shot, create_curve

_TERAVIEW = "TerapulseDocument"
_ADDITIONAL_SAMPLE = re.compile(r"sample[\W_]*\w{0,2}", re.IGNORECASE)  # as in Sample 2
_MM_PER_UNIT = {"mm": 1.0, "um": 1e-3, "µm": 1e-3, "μm": 1e-3, "nm": 1e-6, "cm": 10.0, "m": 1e3}


def detect_shots(path: Path) -> Iterator[bool]:
    """Yield one value: whether `path` has the structure of either format."""
    with open_hdf5(path) as file:
        yield _TERAVIEW in file or bool(_list_measurements(file))


def parse_shots(path: Path) -> Iterator[Shot]:
    try:
        with open_hdf5(path) as file:
            yield from (_parse_teraview if _TERAVIEW in file else _parse_dotthz)(file, path)
    except CORRUPTION_ERRORS as error:
        raise InputError(
            f"{path} is a damaged or cut-off THz file ({error}): copy or save it again."
        ) from error


def _list_groups(parent: Node | None) -> dict[str, Node]:
    import h5py

    if parent is None:
        return {}
    names = list_link_names(parent)
    members = {name.decode(errors="replace"): parent.get(name) for name in names}
    return {name: member for name, member in members.items() if isinstance(member, h5py.Group)}


def _read_values(dataset: Node, source_name: object) -> Floats:
    if not dataset.size:  # None for a null dataspace
        return np.empty(0)
    if dataset.size > 2 * MAX_POINTS:
        raise InputError(f"{source_name} has over {MAX_POINTS:,} points: give a shorter trace.")
    return np.asarray(dataset, np.float64)


def _read_attribute_text(group: Node, name: str) -> str:
    """Return an attribute's values joined by commas, or "" if it is missing or empty."""
    import h5py

    value = group.attrs.get(name, "")
    if isinstance(value, h5py.Empty):
        return ""
    # h5py decodes the invalid bytes of a variable-length string to surrogates.
    items = (
        item if isinstance(item, bytes) else str(item).encode(errors="surrogateescape")
        for item in np.ravel(value).tolist()
    )
    return b",".join(items).decode(errors="replace")


def _list_measurements(root: Node) -> list[tuple[str, Node]]:
    return [(name, group) for name, group in _list_groups(root).items() if "ds1" in group]


def _parse_dotthz(root: Node, path: Path) -> Iterator[Shot]:
    descriptions = {"dsDescription": "sample,reference,baseline", "mdDescription": ""}
    measurements = _list_measurements(root)
    declared_descriptions = [
        {key: text for key in descriptions if (text := _read_attribute_text(group, key))}
        for _, group in measurements
    ]
    for declared in declared_descriptions[
        ::-1
    ]:  # some writers describe only one of the measurements
        descriptions |= declared
    for (name, group), declared in zip(measurements, declared_descriptions, strict=True):
        descriptions |= declared
        samples, others = _read_traces(group, descriptions["dsDescription"], f"{name} in {path}")
        facts = {"name": name, **_read_thicknesses(group, descriptions["mdDescription"])}
        if measured := _read_attribute_text(group, "date") or _read_attribute_text(group, "time"):
            facts["measured"] = measured
        if "mayRunBackwards" in group.attrs:
            facts["may_run_backwards"] = 1
        if not samples:
            yield Shot(next(iter(others.values()), None), facts=facts)
        for title, sample in samples:
            name_fact = {"name": f"{name}, {title}"} if len(samples) > 1 else {}
            yield Shot(sample, **others, facts=facts | name_fact)


def _read_traces(
    group: Node, description: str, source_name: str
) -> tuple[list[tuple[str, Curve]], dict[str, Curve]]:
    """Return the samples with their titles, and the "reference" and "baseline" traces."""
    samples: list[tuple[str, Curve]] = []
    others: dict[str, Curve] = {}
    titles = [re.sub(r"^ *ds\d+ *:", "", item).strip() for item in description.split(",")]
    references = find_reference_names(titles)
    for number, title in enumerate(titles, 1):
        is_baseline = re.search(r"(?<![a-z])base", title.casefold())
        role = "baseline" if is_baseline else "reference" if title in references else None
        # Datasets after the first sample may be derived from it, such as its spectrum.
        is_needed = (
            role not in others if role else not samples or _ADDITIONAL_SAMPLE.fullmatch(title)
        )
        if not is_needed or f"ds{number}" not in group:
            continue
        if (values := _read_values(group[f"ds{number}"], source_name)).size:
            if role:
                others[role] = _to_trace(values, source_name)
            else:
                samples.append((title, _to_trace(values, source_name)))
    return samples, others


def _to_trace(values: Floats, source_name: str) -> Curve:
    if values.ndim != 2 or 2 not in values.shape:
        raise InputError(
            f"{source_name} has the shape {values.shape}: give columns of time and field."
        )
    time, field = values.T if values.shape[1] == 2 else values
    return create_curve(time, field, source_name)


def _read_thicknesses(group: Node, description: str) -> dict[str, Any]:
    thicknesses: dict[str, Any] = {}
    for number, title in enumerate(description.casefold().split(","), 1):
        if "thick" in title:
            units = [word for word in re.findall(r"[^\W\d_]+", title) if word in _MM_PER_UNIT]
            with suppress(ValueError):
                value = float(_read_attribute_text(group, f"md{number}"))
                key = "reference_thickness_mm" if "ref" in title else "thickness_mm"
                if 0 < value < np.inf:
                    thicknesses.setdefault(key, value * _MM_PER_UNIT[units[-1] if units else "mm"])
    return thicknesses


def _parse_teraview(root: Node, path: Path) -> Iterator[Shot]:
    """Read the measurements or, if there are none, the views, which hold only displayed traces."""

    def read_trace(group: Node) -> Curve:
        x, y = (_read_values(group[name], path) for name in ("xdata", "ydata"))
        return create_curve(x, y, path)

    document = root[_TERAVIEW]
    measurements = list(_list_groups(document.get("Measurements/Spectra Data")).values()) or [
        line["raw data"]
        for view in _list_groups(document.get("DataViews")).values()
        for plot in _list_groups(view).values()
        for line in _list_groups(plot).values()
        if "raw data" in line
    ]
    if not measurements:
        raise InputError(f"{path} is a TeraView project with no traces: save it with its raw data.")
    for measurement in measurements:
        sample, reference = measurement["sample"], measurement.get("Current Reference/sample")
        yield Shot(
            read_trace(sample),
            None if reference is None else read_trace(reference),
            facts={"name": _read_attribute_text(sample, "SampleName")},
        )
