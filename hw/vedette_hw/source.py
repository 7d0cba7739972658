"""Plug-in interfaces for the origins of samples: live sources, file readers and simulators."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from vedette_hw.signal import Chunk, Item


@dataclass(frozen=True)
class SourceOptions:
    """The user's settings for a source. A value that is None is detected."""

    protocol: str | None = None
    baud: int | None = None
    rate_hz: float | None = None  # sample times are then computed from the sample count
    channels: tuple[str, ...] | None = None  # names for a stream that sends no header
    backlog_s: float = 0.0  # age of the first sample when it arrives
    geometry: Path | None = None  # a file of array positions
    positions_m: Mapping[str, tuple[float, float]] | None = None  # channel -> (east, north)
    pa_per_count: float | Mapping[str, float] | None = None  # for all channels, or by channel
    dtr: bool = True
    rts: bool = True
    modbus: Mapping[str, Any] | None = None  # the config's table of that name
    independent_rows: bool = False  # the rows of a table are separate samples, not a time series
    application: str | None = None  # of the model that will run, if known
    # The config's tables by application name. Some keys control how files are read.
    tables: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    bookmark: Path | None = None  # a file in which the source may store its read position


@dataclass(frozen=True)
class SourceHealth:
    """The state and counters of a live source."""

    device: str
    state: str  # "listening", "running", "stalled" or "unplugged"
    protocol: str | None = None
    baud: int | None = None
    measured_rate_hz: float | None = None
    samples: int = 0  # rows or records received since the source was opened
    rejects: int = 0  # lines, frames, values or files that could not be decoded


class LiveSource(Protocol):
    """An open device. One thread calls `read` and `close`; any thread may call `get_health`."""

    @property
    def can_wait(self) -> bool:
        """True if a late `read` loses no data, as with files.

        Such a source is read only while the sample queue is empty, so none of it is dropped.
        """

    def read(self) -> list[Item]:
        """Wait up to about 0.5 s, and return the items that have arrived, in order.

        A device failure is not raised. An outage is returned as a `Fault` when it begins. If it
        interrupted the samples, one `Gap` precedes the next chunk. The source reconnects by itself.
        """

    def close(self) -> list[Item]:
        """Release the device. Return any buffered samples, and the `Gap` of an open outage."""

    def get_health(self) -> SourceHealth:
        """Return the current state without blocking, also after `close`."""


class SourceWrapper(ABC):
    """Base of a `LiveSource` that transforms the items of `source`, and forwards all else."""

    def __init__(self, source: LiveSource) -> None:
        self._source = source

    @property
    def can_wait(self) -> bool:
        return self._source.can_wait

    def read(self) -> list[Item]:
        return self._transform_items(self._source.read())

    def close(self) -> list[Item]:
        return self._transform_items(self._source.close())

    def get_health(self) -> SourceHealth:
        return self._source.get_health()

    @abstractmethod
    def _transform_items(self, items: list[Item]) -> list[Item]: ...


@dataclass(frozen=True)
class SourceDriver:
    """A kind of live source, registered under `vedette.sources` by its URL scheme.

    Attributes:
        open: Takes the whole URL and the options, and returns the open source. Raises
            `InputError` if the URL or an option is invalid. A device that is only unreachable
            may instead be reported as an outage by `read`.
        has_timestamps: The device supplies the sample times. They are then kept when it is
            joined to other devices, even with `--rate`.
        has_channels: False for a source that cannot be joined to other devices, and to which
            positions and sensitivities do not apply.
        application: The application that the source can select when no model is installed.
    """

    open: Callable[[str, SourceOptions], LiveSource]
    has_timestamps: bool = False
    has_channels: bool = True
    application: str | None = None


type Labels = list[str | None]


@dataclass(frozen=True)
class TextColumns:
    """The text columns of a file format.

    Attributes:
        names: Takes a path and the options, and returns the names of the text columns.
        read: Takes a path, a column name and the options, and returns one entry for each row,
            which is None where the field is empty.
    """

    names: Callable[[Path, SourceOptions], list[str]]
    read: Callable[[Path, str, SourceOptions], Labels]


@dataclass(frozen=True)
class Reader:
    """A file format, registered under `vedette.readers`.

    Attributes:
        recognises: Takes the first bytes of a file, after decompression, and returns True if
            they match this format.
        read: Takes a path and the options, and yields chunks in order, with a `Gap` where samples
            are missing. Raises `InputError` if the file is corrupt.
        text: The format's text columns, if it can have any.
        confirms: A second check with the path, where the first bytes also match another format.
    """

    recognises: Callable[[bytes], bool]
    read: Callable[[Path, SourceOptions], Iterator[Item]]
    text: TextColumns | None = None
    confirms: Callable[[Path, SourceOptions], bool] = lambda _path, _options: True


@dataclass(frozen=True)
class Simulator:
    """A simulated sensor, registered under `vedette.simulators` by its application's name.

    Attributes:
        protocol: The name of the wire protocol in which the samples are sent.
        chunks: Takes a random seed, and yields chunks without end.
        backlog_s: How much signal a demo sends at once, so that its first result is immediate.
        demo: A simulator that `--demo` runs instead of this one.
    """

    protocol: str
    chunks: Callable[[int], Iterator[Chunk]]
    backlog_s: float
    demo: Simulator | None = None


@dataclass(frozen=True)
class FileSimulator:
    """A simulated instrument that saves files, registered like a `Simulator`.

    Attributes:
        files: Takes a random seed, and yields file names and contents without end.
        every_s: The interval between files.
    """

    files: Callable[[int], Iterator[tuple[str, bytes]]]
    every_s: float
