"""The plug-in interface for applications, registered under `vedette.applications`."""

import argparse
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import msgspec
from numpy.typing import NDArray

from vedette_edge.events import Event, EventKind, Finding
from vedette_edge.manifest import Manifest
from vedette_edge.plots import Plot, View, create_raw_plots
from vedette_edge.rules import AlarmRule, Observation
from vedette_hw.signal import Chunk, Floats, SignalSpec

if TYPE_CHECKING:
    from vedette_edge.config import BoxConfig
    from vedette_edge.store.datadir import DataDir


class Predict(Protocol):
    def __call__(self, batch: NDArray[Any], /) -> Floats:
        """Run one model of the bundle. Quantization and dequantization are included.

        Args:
            batch: Real-valued inputs of shape `(count, *input_shape)`.

        Returns:
            Real-valued outputs of shape `(count, *output_shape)`.

        Raises:
            BundleError: The model has a different input shape.
        """


class Analyser(ABC):
    """An application's stages, models and policy for one source. One thread calls it at a time.

    On a live box, an exception from any method becomes an `analysis` fault, and the analyser is
    replaced by a new one. With `--input`, it propagates.
    """

    @abstractmethod
    def push(self, chunk: Chunk) -> Sequence[Finding | Observation]:
        """Process the next samples.

        Args:
            chunk: At least one row, contiguous with the previous chunk unless `finish` was called.
                Missing samples are NaN. Shots and sweeps arrive one record per call, and must
                not be modified.

        Returns:
            The findings that these samples complete. They must not depend on chunk boundaries.
        """

    @abstractmethod
    def finish(self) -> Sequence[Finding | Observation]:
        """Close and return the open findings, and clear the windows.

        It is called at each gap and at the end of the input, so `push` may follow.
        """

    def ongoing(self) -> list[Finding]:
        """Return the open findings, each with the `key` that it will be closed with."""
        return []

    def get_rules(self) -> Sequence[AlarmRule]:
        """Return the rules for which `push` returns observations. They never change."""
        return []


@dataclass(frozen=True)
class Site:
    """The context that belongs to one sensor rather than to the bundle.

    Attributes:
        options: The application's table in the config. An `OutputDirectory` in it is empty while a
            candidate model is evaluated, and the analyser must then write no files.
        memory: Slow state as JSON values, such as a baseline. The analyser reads it at start and
            updates it in place; the box persists it across restarts and model swaps. After a swap
            the new analyser first receives the last minutes of signal again.
        calibration: What `edge-ctl calibrate` stored, if anything.
    """

    options: Mapping[str, Any] = field(default_factory=dict)
    memory: dict[str, Any] = field(default_factory=dict)
    calibration: Mapping[str, Any] | None = None


class AnalyserFactory(Protocol):
    def __call__(
        self, manifest: Manifest, models: Mapping[str, Predict], spec: SignalSpec, site: Site, /
    ) -> Analyser:
        """Create an analyser. An `Analyser` subclass with this constructor qualifies.

        Args:
            manifest: The bundle's settings, labels and thresholds.
            models: The bundle's models by name.
            spec: The source, reduced to the manifest's channels in the manifest's order.
            site: The sensor's options, slow state and calibration.

        Raises:
            BundleError: The manifest is invalid for any source.
            MismatchError: The bundle does not fit this source.
            InputError: `site.options` is invalid.
        """


class ManifestFactory(Protocol):
    def __call__(self, spec: SignalSpec, /) -> Manifest | None:
        """Return a manifest if the source `spec` can be analysed without a model, else None."""


class PlotFactory(Protocol):
    def __call__(self, view: View, /) -> Iterable[Plot]:
        """Return the web page's plots of `view`. The first one is an event's thumbnail.

        It runs on another thread than the analyser, and must not access the analyser's state.
        """


class LibraryExporter(Protocol):
    def __call__(self, manifest: Manifest, /) -> Iterable[tuple[object, ...]]:
        """Return the reference data in `manifest` as a header row followed by data rows."""


class ExampleWriter(Protocol):
    def __call__(self, clip: Chunk, event: Event, path: Path, /) -> None:
        """Write one labelled clip in a format that the application's trainer reads.

        Args:
            clip: The stored signal of `event`.
            event: The event, including `user_label`.
            path: The output path without a suffix. Its parent directory exists.

        Raises:
            InputError: The clip is unusable. The export skips it with a warning.
        """


class CalibrationTransfer(Protocol):
    def __call__(
        self,
        active: Manifest | None,
        candidate: Manifest,
        models: Mapping[str, Predict],
        site: Site,
        data: DataDir,
        sensor: str,
        /,
    ) -> Mapping[str, Any] | None:
        """Return `site.calibration` extended to the `candidate` of an update, or None to keep it.

        The result is stored before the switch, so it must still serve `active` and a rollback.
        `models` are those of `candidate`. It runs in a child process, and must write nothing.

        Raises:
            InputError: `candidate` cannot be calibrated yet. The update waits, with this reason.
        """


class ArgumentRegistrar(Protocol):
    def __call__(self, parser: argparse.ArgumentParser, /) -> None:
        """Add a command's arguments. `edge-ctl` adds `--data-dir`, `--config` and `--json`."""


class CommandRunner(Protocol):
    def __call__(self, arguments: argparse.Namespace, config: BoxConfig, data: DataDir, /) -> None:
        """Execute a command and print its result. The box may be running.

        Args:
            arguments: The parsed command line.
            config: The box's configuration.
            data: The box's data directory, which may not exist yet.

        Raises:
            InputError: Invalid arguments or input; the exit status is 2.
            VedetteError: Any other failure; the exit status is 1.
        """


@dataclass(frozen=True)
class Command:
    """An `edge-ctl` subcommand. `summary` is its line in `--help`."""

    summary: str
    add_arguments: ArgumentRegistrar
    run: CommandRunner


class NoOptions(msgspec.Struct):
    pass


@dataclass(frozen=True)
class Application:
    """Everything that the core knows about an application. Only `start` is required.

    Attributes:
        start: Creates the analyser for one source.
        builtin: The bundle that runs when none is installed.
        options: The schema of the application's table in the config.
        archive: The format of raw recordings: "csv" or "mseed".
        without_model: Recognises sensors whose samples need no model.
        plots: Draws the live view and events.
        library: Supplies the rows of `edge-ctl export library`.
        lead_s: The preceding signal that an analyser needs in order to start in the middle of a
            recording. If it is finite, an archive is split across cores.
        commands: Additional `edge-ctl` subcommands by name.
        clip_kinds: The event kinds for which a clip of a time series is saved.
        output_fields: Event fields that hold the path of a file written by the analyser. On a
            live box, the quota counts and evicts these files.
        write_example: Writes a clip for `edge-ctl export set`. By default, its samples are
            written in the `archive` format.
        transfer_calibration: Adapts the calibration to an update. By default it is kept as it is.
    """

    start: AnalyserFactory
    builtin: Path | None = None
    options: type[msgspec.Struct] = NoOptions
    archive: str = "csv"
    without_model: ManifestFactory = lambda _spec: None
    plots: PlotFactory = create_raw_plots
    library: LibraryExporter | None = None
    lead_s: float = math.inf
    commands: Mapping[str, Command] = field(default_factory=dict)
    clip_kinds: frozenset[str] = frozenset({EventKind.DETECTION, EventKind.ALARM})
    output_fields: tuple[str, ...] = ()
    write_example: ExampleWriter | None = None
    transfer_calibration: CalibrationTransfer | None = None
