"""The items that every source yields: chunks of samples, gaps and faults."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

OUTAGE_FAULTS = ("unplugged", "stalled", "undecodable")  # values of `Fault.what`


@dataclass(frozen=True)
class SignalSpec:
    """Describes the columns of a chunk. A time column is never a channel."""

    channels: tuple[str, ...]
    rate_hz: float
    unit: str | None = None  # "Pa", "counts", or None where the source does not say
    application: str | None = None  # set by a source that names its kind of sensor
    # For an array: each channel's (east, north), or None where it is not known.
    positions_m: tuple[tuple[float, float] | None, ...] | None = None
    timing_error_s: float = 0.0  # how far the channels' clocks may be from one another
    independent_rows: bool = False  # each row is a sample of its own, and its time means nothing
    counts_per_pa: tuple[float, ...] | None = None  # where pascals were made from counts

    def of_columns(self, columns: Sequence[int]) -> SignalSpec:
        channels = tuple(self.channels[column] for column in columns)
        positions_m = self.positions_m and tuple(self.positions_m[column] for column in columns)
        scales = self.counts_per_pa and tuple(self.counts_per_pa[column] for column in columns)
        return replace(self, channels=channels, positions_m=positions_m, counts_per_pa=scales)

    def column(self, name: str) -> int | None:
        """Return the index of the channel `name`, ignoring case, or None."""
        key = normalize_channel_name(name)
        channels = self.channels
        if "\N{REPLACEMENT CHARACTER}" in name:
            # Bundles of release 0.1.0 store the names of a Windows-1252 table decoded as UTF-8.
            channels += tuple(
                c.encode("cp1252", "replace").decode(errors="replace") for c in channels
            )
        keys = [normalize_channel_name(channel) for channel in channels]
        return keys.index(key) % len(self.channels) if key in keys else None


@dataclass(frozen=True, eq=False)
class Record:
    """A measurement that is processed as a unit, such as a THz shot or a radar sweep."""

    arrays: Mapping[str, NDArray[Any]]
    facts: Mapping[str, Any]  # JSON values
    path: str | None = None  # its source file


@dataclass(frozen=True, eq=False)
class Chunk:
    """Consecutive samples. A missing value is NaN, and no value is infinite."""

    spec: SignalSpec
    samples: Floats  # (rows, channels)
    times_s: Floats  # (rows,) increasing POSIX seconds; an undated recording starts at 0
    # One per row, for a sensor of records. A row is then only a summary of its record, and
    # `times_s` need not increase.
    records: tuple[Record, ...] = ()

    @property
    def size_bytes(self) -> int:
        record_bytes = sum(
            array.nbytes for record in self.records for array in record.arrays.values()
        )
        return self.samples.nbytes + self.times_s.nbytes + record_bytes

    def __len__(self) -> int:
        return len(self.times_s)

    def __getitem__(self, rows: slice) -> Chunk:
        return Chunk(self.spec, self.samples[rows], self.times_s[rows], self.records[rows])


@dataclass(frozen=True)
class Gap:
    """Samples are missing between two times. It precedes the chunk that ends it."""

    start_s: float
    end_s: float
    reason: str


@dataclass(frozen=True)
class Fault:
    """A source error that is reported at once. The source continues."""

    time_s: float
    what: str  # a fixed identifier, such as "unplugged"
    reason: str
    channel: str | None = None
    is_lasting: bool = False  # active until its `Recovery`

    @property
    def is_outage(self) -> bool:
        """True if the whole source has stopped delivering samples. A gap follows if it resumes."""
        return self.channel is None and self.what in OUTAGE_FAULTS


@dataclass(frozen=True)
class Recovery:
    """The end of the lasting `Fault` with the same `what` and `channel`."""

    time_s: float
    what: str
    reason: str
    channel: str | None = None


Item = Chunk | Gap | Fault


def normalize_channel_name(name: str) -> str:
    return name.strip().casefold()


def make_channel_names(count: int) -> tuple[str, ...]:
    """Return default names: ch1, ch2, ..."""
    return tuple(f"ch{number}" for number in range(1, count + 1))


def counted_chunk(spec: SignalSpec, samples: Floats, start_s: float = 0.0, first: int = 0) -> Chunk:
    """Return a chunk whose row `i` has the time `start_s + (first + i) / spec.rate_hz`."""
    rows = np.arange(len(samples), dtype=np.float64) + first
    return Chunk(spec, samples, rows / spec.rate_hz + start_s)


def create_record_spec(application: str, summary: str) -> SignalSpec:
    """Describe a sensor of records. Its only channel, `summary`, has one number per record."""
    return SignalSpec((summary,), 1.0, application=application, independent_rows=True)


def create_record_chunk(spec: SignalSpec, summary: float, time_s: float, record: Record) -> Chunk:
    return Chunk(spec, np.array([[summary]], np.float64), np.array([time_s], np.float64), (record,))


def join_chunks(chunks: Iterable[Chunk]) -> Chunk:
    """Join one or more consecutive chunks of the same spec."""
    parts = list(chunks)
    return Chunk(
        parts[0].spec,
        np.concatenate([part.samples for part in parts]),
        np.concatenate([part.times_s for part in parts]),
        tuple(record for part in parts for record in part.records),
    )
