"""The stage and classifier settings in an infrasound bundle."""

from typing import Annotated, Literal

import msgspec

from vedette_edge.manifest import ExpectedInput

EXPECTED_INPUT = ExpectedInput(min_rate_hz=20 * 0.99, max_rate_hz=1000 * 1.01)  # clocks drift
# Common sample rates divide this, so a later start shifts the signal by an integer sample count.
WORKING_RATE_HZ = 100.0

Seconds = Annotated[float, msgspec.Meta(ge=0.1, le=3600)]
Hertz = Annotated[float, msgspec.Meta(ge=0.001, le=9)]  # below the Nyquist frequency at 20 Hz
Ratio = Annotated[float, msgspec.Meta(gt=1)]
InputKind = Literal["features", "spectrogram", "profile"]


class Stages(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    background_hz: Hertz = 0.1  # removes weather and sensor drift
    feature_low_hz: Hertz = 0.5  # removes microbaroms
    trigger_low_hz: Hertz = 1.0  # removes most wind noise
    high_hz: Hertz = 8.0
    short_s: Seconds = 2.0  # two periods of the trigger band's slowest wave
    long_s: Seconds = 60.0
    warm_up_s: Seconds = 20.0
    on_ratio: Ratio = 3.0  # in amplitude: about 10 dB
    off_ratio: Ratio = 2.0
    merge_s: Seconds = 10.0  # the largest delay between the propagation paths of one arrival
    max_duration_s: Annotated[float, msgspec.Meta(ge=30, le=3600)] = msgspec.field(
        default=300.0, name="longest_s"
    )

    def __post_init__(self) -> None:
        if not (
            self.off_ratio <= self.on_ratio
            and self.short_s < self.warm_up_s <= self.long_s
            and self.background_hz <= self.feature_low_hz <= self.trigger_low_hz < self.high_hz
        ):
            raise ValueError(
                "off_ratio <= on_ratio, short_s < warm_up_s <= long_s and background_hz <= "
                f"feature_low_hz <= trigger_low_hz < high_hz must be in order, but are {self}"
            )


class Settings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    stages: Stages = Stages()
    inputs: InputKind = "features"
    # The training range of the eight normalized features. Outside it the label is `unknown`.
    min_inputs: tuple[float, ...] = msgspec.field(name="lowest_inputs")
    max_inputs: tuple[float, ...] = msgspec.field(name="highest_inputs")
    # Of peak to background RMS. Below it the label is `unknown`.
    min_peak_ratio: float = msgspec.field(default=0.0, name="faint_ratio")
    steady_labels: tuple[str, ...] = ()  # exempt from `min_peak_ratio`: they are the background
    # Per label, the allowed range of the centre frequency of an array's coherent band.
    coherent_hz: dict[str, tuple[float, float]] = {}


def to_working_samples(seconds: float) -> int:
    return round(seconds * WORKING_RATE_HZ)
