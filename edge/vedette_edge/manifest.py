"""A bundle's metadata, and the check that a source fits it."""

from dataclasses import replace
from typing import Annotated, Any, Self

import msgspec

from vedette_hw.errors import InputError
from vedette_hw.signal import SignalSpec, make_channel_names

FORMAT_VERSION = 1
# Free-running sensor clocks, and loops paced with delay(), are a few per cent off.
RATE_TOLERANCE = 0.1

Identifier = Annotated[str, msgspec.Meta(min_length=1, max_length=200)]


class BundleError(InputError):
    """The bundle cannot be used with any source."""


class MismatchError(InputError):
    """The bundle is valid, but does not fit this source."""


class ExpectedInput(msgspec.Struct, frozen=True, kw_only=True):
    channels: tuple[str, ...] | None = None  # None selects all channels of the source
    units: tuple[str, ...] | None = None  # None accepts any unit
    min_rate_hz: float
    max_rate_hz: float
    independent_rows: bool = False  # each table row is a separate example

    @classmethod
    def from_spec(cls, spec: SignalSpec) -> Self:
        """Expect the channels, unit and rate of a training recording."""
        return cls(
            channels=spec.channels,
            units=None if spec.unit is None else (spec.unit,),
            min_rate_hz=spec.rate_hz * (1 - RATE_TOLERANCE),
            max_rate_hz=spec.rate_hz * (1 + RATE_TOLERANCE),
            independent_rows=spec.independent_rows,
        )


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    """The content of `manifest.json`, as described in docs/bundle.md."""

    format: int = FORMAT_VERSION
    name: Identifier = "model"
    version: Identifier = "0"
    application: Identifier
    input: ExpectedInput
    settings: dict[str, Any] = {}  # stage settings and fitted statistics
    labels: tuple[str, ...] = ()
    targets: dict[str, str | None] = {}  # name -> unit, in the order of the model's outputs
    thresholds: dict[str, float] = {}
    trained_on: tuple[str, ...] = ()
    scores: dict[str, Any] = {}

    @property
    def title(self) -> str:
        return f"{self.name}@{self.version}"

    def settings_as[Settings](self, kind: type[Settings]) -> Settings:
        """Convert `settings` to the application's type `kind`, or raise `BundleError`."""
        try:
            return msgspec.convert(self.settings, kind)
        except msgspec.ValidationError as error:
            raise BundleError(f"its {self.application} settings are wrong ({error})") from error

    def select(self, spec: SignalSpec) -> tuple[list[int], SignalSpec]:
        """Return the indices of the source's columns that the model reads, and their spec.

        Raises:
            MismatchError: A channel is missing, or the unit or the rate does not fit.
        """
        expected = self.input
        names = expected.channels or spec.channels
        indices = {name: spec.column(name) for name in names}
        if missing := [name for name, index in indices.items() if index is None]:
            raise MismatchError(
                f"Model {self.title} {_describe_missing_channels(missing, names, spec)}."
            )
        if spec.unit is not None and expected.units is not None and spec.unit not in expected.units:
            raise MismatchError(
                f"Model {self.title} takes {' or '.join(expected.units)}, but the source gives "
                f"{spec.unit}: use a model that was trained on this sensor."
            )
        if not expected.min_rate_hz <= spec.rate_hz <= expected.max_rate_hz:
            raise MismatchError(
                f"Model {self.title} takes {expected.min_rate_hz:.4g} to "
                f"{expected.max_rate_hz:.4g} Hz, but the source runs at {spec.rate_hz:.4g} Hz: "
                "change the sensor's rate, state the true one with --rate, or train a model at "
                "this rate."
            )
        columns = [index for index in indices.values() if index is not None]
        return columns, replace(spec.of_columns(columns), channels=names)


def _describe_missing_channels(missing: list[str], names: tuple[str, ...], spec: SignalSpec) -> str:
    if spec.channels == make_channel_names(len(spec.channels)) and len(spec.channels) >= len(names):
        return (
            f"reads columns by name, but the source's {len(spec.channels)} have none: "
            f"name them all, in order, with --channels (it needs {','.join(names)})"
        )
    return (
        f"needs the channels {', '.join(missing)}, but the source has "
        f"{', '.join(spec.channels)}: use a model that was trained on this sensor"
    )
