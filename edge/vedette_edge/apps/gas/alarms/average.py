"""A moving average whose state has a bounded size."""

BUCKET_COUNT = 60  # per averaging period


class MovingSum:
    """`buckets` is [index, sum, count], oldest first. It is updated in place, and is persisted."""

    def __init__(self, duration_s: float, buckets: list[list[float]]) -> None:
        self._bucket_s, self._buckets = duration_s / BUCKET_COUNT, buckets
        self.total = sum(bucket[1] for bucket in buckets)
        self.count = sum(bucket[2] for bucket in buckets)

    def expire(self, time_s: float) -> None:
        """Drop expired buckets, and future ones after the clock was set back."""
        buckets, index = self._buckets, time_s // self._bucket_s
        while buckets and (buckets[0][0] <= index - BUCKET_COUNT or buckets[-1][0] > index):
            _, total, count = buckets.pop(-1 if buckets[-1][0] > index else 0)
            self.total, self.count = self.total - total, self.count - count
            if abs(total) > 1e6 * abs(self.total):  # the subtraction lost the smaller terms
                self.total = sum(bucket[1] for bucket in buckets)

    def add(self, time_s: float, value: float) -> None:
        buckets, index = self._buckets, time_s // self._bucket_s
        if not buckets or buckets[-1][0] < index:
            buckets.append([index, 0.0, 0])
        buckets[-1][1] += value
        buckets[-1][2] += 1
        self.total, self.count = self.total + value, self.count + 1
