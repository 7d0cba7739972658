"""Selects the pressure channels of a source, and groups those that measure the same place."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from vedette_edge.apps.infrasound.array.geometry import (
    MIN_TRACE_VELOCITY_M_S,
    compute_distances_m,
)
from vedette_edge.apps.infrasound.coincidence import COINCIDENCE_WINDOW_S
from vedette_edge.apps.infrasound.detection import ElementPeak
from vedette_edge.manifest import MismatchError
from vedette_hw.inventory.pressure_columns import find_pressure_scales, select_pressure_columns
from vedette_hw.signal import Chunk, SignalSpec

MIN_AGREEMENT_WINDOW_S = 0.25  # allows for clock errors, and for differences in waveform
MAX_PEAK_RATIO = 2.0  # to the median element's peak; a higher one is a local gust


class PressureSelector:
    """Drops the columns that are not elements, and applies the units in the others' names.

    Attributes:
        spec: That of the chunks from `convert_chunk`.
    """

    def __init__(self, source: SignalSpec) -> None:
        self._columns = select_pressure_columns(source)
        if not self._columns:
            raise MismatchError(
                f"None of the channels {', '.join(source.channels)} is a pressure: "
                "name the pressure column, for example pressure_pa."
            )
        self.spec = source.of_columns(self._columns)
        self._scales = find_pressure_scales(self.spec)
        if self._scales:
            self.spec = replace(self.spec, unit="Pa")
        self._is_identity = self.spec == source

    def convert_chunk(self, chunk: Chunk) -> Chunk:
        if self._is_identity:
            return chunk
        samples = chunk.samples.take(self._columns, 1)
        return Chunk(self.spec, samples * self._scales if self._scales else samples, chunk.times_s)


@dataclass(frozen=True)
class ElementGroup:
    """A compact array, or a separate monitor."""

    channels: tuple[str, ...]
    travel_time_s: float  # the longest delay of one wave between two of them


def group_elements(spec: SignalSpec, max_aperture_m: float) -> list[ElementGroup]:
    """Partition the channels by complete linkage. Those with no position form one group."""
    positions = dict(zip(spec.channels, spec.positions_m or (), strict=False))
    located = [name for name in spec.channels if positions.get(name)]
    distances_m = compute_distances_m(np.array([positions[n] for n in located]).reshape(-1, 2))
    clusters = {index: [index] for index in range(len(located))}
    linkage_m = distances_m + np.diag(np.full(len(located), np.inf))
    while len(clusters) > 1 and linkage_m.min() <= max_aperture_m:
        first, second = divmod(int(linkage_m.argmin()), len(located))
        clusters[first] += clusters.pop(second)
        linkage_m[first] = linkage_m[:, first] = np.maximum(linkage_m[first], linkage_m[second])
        linkage_m[second] = linkage_m[:, second] = np.inf
    margin_s = MIN_AGREEMENT_WINDOW_S + spec.timing_error_s
    groups = [
        ElementGroup(
            tuple(located[index] for index in sorted(members)),
            float(distances_m[np.ix_(members, members)].max()) / MIN_TRACE_VELOCITY_M_S + margin_s,
        )
        for members in clusters.values()
    ]
    if others := tuple(name for name in spec.channels if name not in located):
        groups.append(ElementGroup(others, COINCIDENCE_WINDOW_S if len(others) > 1 else margin_s))
    return groups


def select_true_peak(peaks: Collection[ElementPeak]) -> ElementPeak:
    """Return the highest of one group's `peaks`, ignoring outliers."""
    limit = MAX_PEAK_RATIO * float(np.median([element.peak for element in peaks]))
    return max(element for element in peaks if element.peak <= limit)
