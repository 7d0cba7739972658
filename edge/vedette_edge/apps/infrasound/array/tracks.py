"""Associates plane-wave estimates into tracks. A track is a transient or a steady source."""

import cmath
import math
from collections import deque
from operator import attrgetter

from vedette_edge.apps.infrasound.array.bands import Band
from vedette_edge.apps.infrasound.array.estimate import BEARING_TOLERANCE_DEG, PlaneWaveEstimate
from vedette_edge.apps.infrasound.array.geometry import compute_angle_difference_deg, to_bearing_deg
from vedette_edge.apps.infrasound.detection import Direction

OFF_NOVELTY = 1.5
MAX_FLUCTUATION_NOVELTY = 4.0  # propagation changes a steady source's level by up to this
CONFIRMATION_NOVELTY = 3.0  # summed over a transient's windows: one strong, or two weak
MAX_TRANSIENT_S = 600.0  # a longer transient becomes a steady source
# A steady track is confirmed when its support, the time detected minus SUPPORT_DECAY times the time
# elapsed, reaches CONFIRMATION_S: after three minutes if continuous, never at a duty cycle of 1/3.
CONFIRMATION_S, SUPPORT_DECAY = 100.0, 0.4
UNCONFIRMED_TIMEOUT_S = 150.0
MAX_TIMEOUT_S = 900.0
MIN_ERROR_RAD = math.radians(0.5)  # position errors limit the accuracy of any window
SLOW_BAND_TOLERANCE_DEG = 25.0  # an ocean storm is an extended source
MAX_BEARING_STEP_DEG = 25.0  # from one window to the next
STATIONARY_RESULTANT_LENGTH = math.cos(math.radians(BEARING_TOLERANCE_DEG / 2))
MAX_TRACKS = 32


class Track:
    def __init__(self, first: PlaneWaveEstimate, is_steady: bool, serial: int) -> None:
        self.serial, self.is_steady, self.is_confirmed = serial, is_steady, False
        self.first = self.last = self.strongest = first
        self.created_s = first.start_s
        self.last_active_s = first.end_s  # when it was last detected or masked
        self.timing_error_s = 0.0  # the largest that was measured while it was detected
        self._novelty_sum = 0.0
        self.band_support: dict[Band, tuple[float, float]] = {}  # support_s, updated_s
        self._recent_slowness = first.slowness
        self._count = 0
        self._weight_sum = self._max_f_statistic = 0.0
        self._slowness_sum = self._slowness_square_sum = self._slowness_variance_sum = 0.0
        self._direction_sum = 0j
        self.add(first)

    @property
    def onset_s(self) -> float:
        return self.first.start_s + self.first.band.window_s / 4

    @property
    def end_s(self) -> float:
        return self.last.end_s - self.last.band.window_s / 4

    @property
    def band_hz(self) -> tuple[float, float]:
        bands = self.band_support
        return min(band.low_hz for band in bands), max(band.high_hz for band in bands)

    @property
    def bearing_deg(self) -> float:
        """An exponential moving average, so that the track follows a moving source."""
        return to_bearing_deg(self._recent_slowness.real, self._recent_slowness.imag)

    def compute_gate_distance_deg(self, estimate: PlaneWaveEstimate) -> float:
        """Return the angle by which `estimate` is outside this track's gate; negative if inside."""
        is_wide = self.is_steady and estimate.band.is_slow
        tolerance_deg = max(estimate.tolerance_deg, is_wide * SLOW_BAND_TOLERANCE_DEG)
        if self._count < 3:
            tolerance_deg = max(tolerance_deg, self.first.tolerance_deg)
        difference_deg = compute_angle_difference_deg(self.bearing_deg, estimate.bearing_deg)
        return abs(difference_deg) - tolerance_deg

    def is_continuous_in(self, band: Band) -> bool:
        """Return True if the track is detected in most consecutive windows of `band`."""
        return self.band_support.get(band, (0.0, 0.0))[0] >= band.window_s

    def has_moved_to(self, estimate: PlaneWaveEstimate) -> bool:
        """Return True if `estimate` is the next position of a fast source, such as an aircraft."""
        last = self.last
        is_next = estimate.band is last.band and last.start_s < estimate.start_s < last.end_s
        is_stationary = (
            self._count > 2
            and abs(self._direction_sum) > STATIONARY_RESULTANT_LENGTH * self._weight_sum
        )
        step_deg = compute_angle_difference_deg(last.bearing_deg, estimate.bearing_deg)
        is_near = abs(step_deg) < MAX_BEARING_STEP_DEG
        is_short_window = last.band.hop_ticks == 1
        return is_next and is_near and is_short_window and not (is_stationary or self.is_steady)

    def add(self, estimate: PlaneWaveEstimate, is_masked: bool = False) -> None:
        """A masked `estimate` never becomes the strongest: its peak belongs to a louder wave."""
        band, magnitude = estimate.band, abs(estimate.slowness)
        if self.is_steady or not band.is_slow or self.last.band.is_slow:
            if self.first.band.is_slow and not (band.is_slow or self.is_steady):
                self.first = self.last = self.strongest = estimate  # its timing is more precise
            self.last = max(self.last, estimate, key=attrgetter("end_s"))
            if not is_masked:
                self.strongest = max(self.strongest, estimate, key=attrgetter("power"))
            self.last_active_s = estimate.end_s
        support_s, updated_s = self.band_support.get(band, (0.0, estimate.end_s))
        support_s = (
            max(support_s - SUPPORT_DECAY * (estimate.end_s - updated_s), 0) + band.window_s / 2
        )
        self.band_support[band] = support_s, estimate.end_s
        self._novelty_sum += estimate.novelty
        self.is_confirmed |= (
            support_s >= CONFIRMATION_S
            if self.is_steady
            else self._novelty_sum >= CONFIRMATION_NOVELTY
        )

        weight = 1 / (estimate.across_error**2 + MIN_ERROR_RAD**2)
        self._count += 1
        self._weight_sum += weight
        self._direction_sum += weight * estimate.slowness / magnitude
        self._slowness_sum += weight * magnitude
        self._slowness_square_sum += weight * magnitude**2
        self._slowness_variance_sum += (weight * magnitude) ** 2 * (
            estimate.along_error**2 + MIN_ERROR_RAD**2
        )
        self._max_f_statistic = max(self._max_f_statistic, estimate.f_statistic)
        is_fast_tracking = band.hop_ticks == 1 and not self.is_steady
        smoothing = min(weight / self._weight_sum * self._count, 1) * (
            0.3 if is_fast_tracking else 0.05
        )
        self._recent_slowness += max(weight / self._weight_sum, smoothing) * (
            estimate.slowness - self._recent_slowness
        )

    def get_mean_slowness(self) -> complex:
        return cmath.rect(self._slowness_sum / self._weight_sum, cmath.phase(self._direction_sum))

    def estimate_direction(self, systematic_error_rad: float) -> Direction:
        """The errors combine the windows' noise, their scatter and `systematic_error_rad`."""
        slowness, systematic_variance = (
            self._slowness_sum / self._weight_sum,
            systematic_error_rad**2 + MIN_ERROR_RAD**2,
        )
        overlap = min(self._count, 2)
        scatter = -2 * math.log(min(max(abs(self._direction_sum) / self._weight_sum, 1e-9), 1))
        across = max(overlap / self._weight_sum, scatter) + systematic_variance
        slowness_scatter = self._slowness_square_sum / self._weight_sum - slowness**2
        along = (
            max(overlap * self._slowness_variance_sum / self._weight_sum**2, slowness_scatter)
            / slowness**2
        )
        return Direction(
            round(to_bearing_deg(self._direction_sum.real, self._direction_sum.imag), 1) % 360,
            round(math.degrees(math.sqrt(across)), 1),
            round(1 / slowness, 1),
            round(math.sqrt(along + systematic_variance) / slowness, 1),
            round(self._max_f_statistic, 1),
        )

    def has_timed_out(self, now_s: float, merge_s: float) -> bool:
        window_s, duration_s = self.last.band.window_s, self.end_s - self.onset_s
        if self.is_steady:
            timeout_s = (
                max(6 * window_s, duration_s / 2) if self.is_confirmed else UNCONFIRMED_TIMEOUT_S
            )
        else:
            timeout_s = max(merge_s, window_s / 2, duration_s / 4)
        return now_s - self.last_active_s > min(timeout_s, MAX_TIMEOUT_S)


class Tracker:
    def __init__(self, merge_s: float) -> None:
        self._merge_s = merge_s
        self.tracks: list[Track] = []
        self._ended: deque[Track] = deque(maxlen=MAX_TRACKS)
        self._serial = 0

    def associate_estimate(self, estimate: PlaneWaveEstimate) -> None:
        candidates = sorted(
            (track for track in self.tracks if track.compute_gate_distance_deg(estimate) < 0),
            key=lambda track: (not track.is_confirmed, track.compute_gate_distance_deg(estimate)),
        )
        transient = next((track for track in candidates if not track.is_steady), None)
        steady = next((track for track in candidates if track.is_steady), None)
        is_steady_band = steady is not None and estimate.band in steady.band_support
        is_fluctuation = (
            steady
            and steady.is_continuous_in(estimate.band)
            and estimate.novelty < MAX_FLUCTUATION_NOVELTY
        )
        is_novel = estimate.is_novel and not is_fluctuation
        if is_novel:
            self._extend_masked_tracks(estimate)
            transient = transient or next(
                (t for t in self.tracks if t.has_moved_to(estimate)), None
            )
        # Slow bands always contain microbaroms, which must not keep a transient open.
        is_unrelated = (
            transient and estimate.band.is_slow and estimate.band not in transient.band_support
        )
        if transient and (estimate.novelty >= OFF_NOVELTY or not (is_steady_band or is_unrelated)):
            transient.add(estimate)
        elif is_novel:
            if not (estimate.band.is_slow and self._is_already_tracked(estimate)):
                self._start_track(estimate, is_steady=False)
        elif estimate.is_significant and steady:
            is_masked = any(
                not track.is_steady and track.strongest.power > estimate.power
                for track in self.tracks
            )
            steady.add(estimate, is_masked)
        elif estimate.is_significant:
            self._start_track(estimate, is_steady=True)

    def close_expired_tracks(self, now_s: float) -> list[Track]:
        """Remove the tracks that have ended, and return the confirmed ones."""
        ended = [track for track in self.tracks if track.has_timed_out(now_s, self._merge_s)]
        for track in self.tracks:
            if not track.is_steady and track.end_s - track.onset_s > MAX_TRANSIENT_S:
                track.is_steady = True
                ended += [other for other in self.tracks if _is_duplicate(other, track)]
        if not ended:
            return []
        ended = [track for track in self.tracks if track in ended]
        self.tracks = [track for track in self.tracks if track not in ended]
        self._ended.extend(track for track in ended if not track.is_steady)
        return [track for track in ended if track.is_confirmed]

    def finish(self) -> list[Track]:
        ended, self.tracks = self.tracks, []
        self._ended.clear()
        return [track for track in ended if track.is_confirmed]

    def _start_track(self, estimate: PlaneWaveEstimate, is_steady: bool) -> None:
        if len(self.tracks) < MAX_TRACKS:
            self._serial += 1
            self.tracks.append(Track(estimate, is_steady, self._serial))

    def _extend_masked_tracks(self, estimate: PlaneWaveEstimate) -> None:
        """Keep a steady track alive while a louder transient masks it."""
        for track in self.tracks:
            if track.is_steady and estimate.power > track.last.power:
                track.last_active_s = estimate.end_s

    def _is_already_tracked(self, estimate: PlaneWaveEstimate) -> bool:
        """Return True if a slow band's `estimate` repeats a transient from a shorter window."""
        return any(
            not track.is_steady
            and track.end_s > estimate.start_s
            and (
                track.compute_gate_distance_deg(estimate) < SLOW_BAND_TOLERANCE_DEG
                or track.strongest.power > estimate.power
            )
            for track in (*self.tracks, *self._ended)
        )


def _is_duplicate(other: Track, track: Track) -> bool:
    difference_deg = compute_angle_difference_deg(other.bearing_deg, track.bearing_deg)
    return other is not track and other.is_steady and abs(difference_deg) < BEARING_TOLERANCE_DEG
