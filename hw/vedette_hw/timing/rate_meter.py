"""Estimate a sample rate from the arrival times of the samples."""

from itertools import pairwise

_MIN_STEADY_S = 1.5  # with reads 10 ms apart, the relative error is a few parts in a thousand
_MAX_JITTER_S = 0.03
_TIMEOUT_S = 15.0
_MAX_ARRIVALS = 4000

type _Point = tuple[int, float]  # cumulative row count, monotonic arrival time in seconds


class RateMeter:
    """Fits a line under the arrival times: the middle edge of their lower convex hull.

    Latency is never negative, so the true schedule touches the arrivals from below, and a burst of
    buffered samples has no effect. The hull is built with the monotone chain algorithm (Andrew,
    "Another efficient algorithm for convex hulls in two dimensions", 1979).
    """

    def __init__(self) -> None:
        self._arrivals: list[_Point] = []
        self._hull: list[_Point] = []

    def add(self, rows: int, time_s: float) -> None:
        point = (rows + (self._arrivals[-1][0] if self._arrivals else 0), time_s)
        self._arrivals.append(point)
        hull = self._hull
        while len(hull) > 1 and _compute_period_s(hull[-2], point) <= _compute_period_s(
            hull[-2], hull[-1]
        ):
            hull.pop()
        hull.append(point)

    def get_max_interval_s(self) -> float | None:
        if len(self._arrivals) < 3:
            return None
        return max(after[1] - before[1] for before, after in pairwise(self._arrivals))

    def estimate_rate_hz(self) -> float | None:
        edge = self._find_middle_edge()
        return float(f"{1 / _compute_period_s(*edge):.4g}") if edge else None

    def has_converged(self) -> bool:
        """Return True if arrivals lie on the line throughout a steady span, or after a timeout."""
        span_s = self._arrivals[-1][1] - self._arrivals[0][1] if self._arrivals else 0.0
        if span_s < _MIN_STEADY_S or not (edge := self._find_middle_edge()):
            return False
        (rows, time_s), period_s = edge[0], _compute_period_s(*edge)
        max_latency_s = max(_MAX_JITTER_S, 0.02 * period_s)
        inliers_s = [
            arrival_s
            for row_count, arrival_s in self._arrivals
            if arrival_s - time_s - (row_count - rows) * period_s < max_latency_s
        ]
        steady_s = inliers_s[-1] - inliers_s[0]
        if steady_s >= _MIN_STEADY_S and any(
            0.25 < (arrival_s - inliers_s[0]) / steady_s < 0.75 for arrival_s in inliers_s
        ):
            return True
        interval_s = self.get_max_interval_s()
        has_timed_out = interval_s is not None and span_s > max(_TIMEOUT_S, 3 * interval_s)
        return has_timed_out or len(self._arrivals) > _MAX_ARRIVALS

    def estimate_first_latency_s(self) -> float:
        if not (edge := self._find_middle_edge()):
            return 0.0
        rows, time_s = edge[0]
        return self._arrivals[0][1] - (time_s - (rows - 1) * _compute_period_s(*edge))

    def _find_middle_edge(self) -> tuple[_Point, _Point] | None:
        for before, after in pairwise(self._hull):
            if after[1] > (self._hull[0][1] + self._hull[-1][1]) / 2:
                return before, after
        return None


def _compute_period_s(before: _Point, after: _Point) -> float:
    return (after[1] - before[1]) / (after[0] - before[0])
