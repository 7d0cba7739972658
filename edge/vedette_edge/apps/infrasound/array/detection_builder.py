"""Builds a detection from a track, by running its beam through the single-channel stages."""

import math
from dataclasses import dataclass, replace
from operator import attrgetter

import numpy as np

from vedette_edge.apps.infrasound.array.beam import Beamformer
from vedette_edge.apps.infrasound.array.estimate import PlaneWaveEstimate
from vedette_edge.apps.infrasound.array.geometry import (
    compute_systematic_error_rad,
    compute_width_m,
)
from vedette_edge.apps.infrasound.array.tracks import Track
from vedette_edge.apps.infrasound.detection import Detection, ElementPeak
from vedette_edge.apps.infrasound.settings import Stages
from vedette_edge.apps.infrasound.single_channel.arrivals import Arrival, find_arrivals_between
from vedette_hw.signal import Floats, SignalSpec

CONTEXT_S = 100.0  # of beam on each side of a transient's strongest window
LEAD_S = 45.0  # of additional beam, as warm-up for the trigger
REFRESH_PERIOD_S = 15.0  # after a track's strongest window, in which every tick updates it
PEAK_LEAD_S = 2.0  # the trigger lags the onset by up to this


@dataclass(frozen=True, eq=False)
class _Description:
    strongest: PlaneWaveEstimate
    arrival: Arrival
    is_masked: bool
    is_final: bool
    onset_s: float | None  # from the trigger, if it fired
    end_s: float | None
    element_peaks: dict[str, ElementPeak]


class DetectionBuilder:
    """The caller keeps `polarities`, +1 or -1 per element, up to date in place."""

    def __init__(
        self,
        stages: Stages,
        spec: SignalSpec,
        positions_m: Floats,
        beamformer: Beamformer,
        polarities: Floats,
    ) -> None:
        self._stages, self._spec, self._positions_m = stages, spec, positions_m
        self._beamformer, self._polarities = beamformer, polarities
        self._width_m = compute_width_m(positions_m)
        self._descriptions: dict[Track, _Description] = {}

    def update_descriptions(self, tracks: list[Track], now_s: float, has_alarm_rules: bool) -> None:
        """Describe a track while its peak is still buffered; at once if `has_alarm_rules`."""
        for track in tracks:
            if not (description := self._descriptions.get(track)) or not self._is_final(
                track, description
            ):
                age_s = now_s - track.strongest.end_s
                is_due = age_s >= (REFRESH_PERIOD_S if track.is_steady else CONTEXT_S)
                is_recent = has_alarm_rules and track.is_confirmed and age_s < REFRESH_PERIOD_S
                is_new = track.is_confirmed and not description
                if is_due or is_recent or is_new:
                    self._describe_track(track, tracks, now_s, is_final=is_due)

    def build_open_detection(self, track: Track) -> Detection:
        return self._build_detection(track, self._descriptions[track])

    def close_track(self, track: Track, tracks: list[Track], now_s: float) -> Detection:
        description = self._descriptions.get(track)
        if not (description and self._is_final(track, description)):
            self._describe_track(track, tracks, now_s, is_final=True)
        return self._build_detection(track, self._descriptions.pop(track))

    def prune_descriptions(self, tracks: list[Track]) -> None:
        self._descriptions = {
            track: value for track, value in self._descriptions.items() if track in tracks
        }

    def _is_final(self, track: Track, description: _Description) -> bool:
        return description.is_final and description.strongest is track.strongest

    def _describe_track(
        self, track: Track, tracks: list[Track], now_s: float, is_final: bool
    ) -> None:
        strongest, description = track.strongest, self._descriptions.get(track)
        context_s = 0 if track.is_steady else CONTEXT_S
        from_s = max(track.first.start_s, strongest.start_s - context_s)
        to_s = min(track.last.end_s, strongest.end_s + context_s)
        slowness, elements = track.get_mean_slowness(), strongest.elements
        leads_s = self._positions_m[elements] @ np.array([slowness.real, slowness.imag])
        until_s = min(now_s, to_s + self._stages.merge_s + 2)
        beam, times_s = self._beamformer.compute_beam(
            elements, self._polarities[elements], leads_s, from_s - LEAD_S, until_s
        )
        arrivals, has_triggered = find_arrivals_between(
            self._stages, self._spec.rate_hz, beam, times_s, from_s, to_s
        )
        arrival = replace(max(arrivals, key=attrgetter("peak")), coherent_hz=track.band_hz)
        is_masked = any(_is_masked_by(track, other, arrival) for other in tracks)
        onset_s = description.onset_s if description and from_s > track.first.start_s else None
        end_s = None
        if has_triggered and not track.is_steady:
            if track.first.start_s <= arrivals[0].onset_s <= track.first.end_s:
                onset_s = arrivals[0].onset_s
            end_s = arrivals[-1].end_s
        margin_s = float(np.abs(leads_s).max())
        peaks, peak_times_s = self._beamformer.find_peaks(
            elements,
            arrival.onset_s - PEAK_LEAD_S - margin_s,
            arrival.end_s + margin_s,
        )
        element_peaks = {
            self._spec.channels[element]: ElementPeak(float(peak), float(time_s))
            for element, peak, time_s in zip(elements, peaks, peak_times_s, strict=True)
        }
        self._descriptions[track] = _Description(
            strongest, arrival, is_masked, is_final, onset_s, end_s, element_peaks
        )

    def _build_detection(self, track: Track, description: _Description) -> Detection:
        peak_s = description.arrival.peak_s
        timing_error_s = math.hypot(self._spec.timing_error_s, track.timing_error_s)
        is_timed = description.end_s is not None and description.end_s >= track.last.start_s
        return Detection(
            f"track {track.serial} {track.created_s}",
            min(description.onset_s or track.onset_s, peak_s),
            max(description.end_s if description.end_s and is_timed else track.end_s, peak_s),
            description.arrival,
            track.band_hz,
            tuple(self._spec.channels[element] for element in track.strongest.elements),
            track.estimate_direction(compute_systematic_error_rad(self._width_m, timing_error_s)),
            track.is_steady,
            description.is_masked,
            description.element_peaks,
        )


def _is_masked_by(track: Track, other: Track, arrival: Arrival) -> bool:
    is_simultaneous = other.first.start_s <= arrival.peak_s <= other.last.end_s
    return is_simultaneous and not other.is_steady and other.strongest.power > track.strongest.power
