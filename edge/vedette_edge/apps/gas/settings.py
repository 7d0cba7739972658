"""The `settings` of a gas bundle's manifest. A `Vector` has one value per sensor, unless noted."""

from typing import Annotated

import msgspec
from msgspec import field

MODEL_NAME = "concentrations"
MAX_WINDOW_ROWS = 100_000
ANY_RATE_HZ = 1e12
KNOWN_ANSWER_WINDOWS = 24

Rows = Annotated[int, msgspec.Meta(ge=1, le=MAX_WINDOW_ROWS)]
Positive = Annotated[float, msgspec.Meta(gt=0, lt=1e300)]
Vector = tuple[float, ...]
Matrix = tuple[Vector, ...]


class Circuit(msgspec.Struct, frozen=True, kw_only=True):
    """A voltage divider: the sensor in series with a load resistor, whose voltage the ADC reads."""

    adc_bits: Annotated[int, msgspec.Meta(ge=6, le=32)]
    vref_v: Positive
    supply_v: Positive
    divider: Positive  # load voltage / ADC pin voltage
    load_ohms: Positive | dict[str, Positive]  # for all sensors, or by name for the ADC channels


class Climate(msgspec.Struct, frozen=True, kw_only=True):
    """Temperature and humidity compensation, from the last two channels (°C and % RH)."""

    # Each is (temperature, absolute humidity). Values outside the range are clipped.
    mean: tuple[float, float] = field(name="usual")
    minimum: tuple[float, float] = field(name="lowest")
    maximum: tuple[float, float] = field(name="highest")
    slopes: tuple[Vector, Vector]  # of each sensor's logarithm, per °C and per g/m3


class Windowing(msgspec.Struct, frozen=True, kw_only=True):
    frame_rows: Annotated[tuple[Rows, ...], msgspec.Meta(min_length=1)]  # oldest frame first
    hop_rows: Rows
    first_rows: Rows  # the minimum length of the first window after a start or a gap
    min_values: Vector = field(name="lowest")  # a sensor is dead below
    max_values: Vector = field(name="highest")  # and saturated above
    stuck_rows: tuple[int, ...] | None = None  # equal values in a row that mean stuck
    smoothing_taps: Annotated[Vector, msgspec.Meta(min_length=1)] = (1.0,)  # oldest first

    def __post_init__(self) -> None:
        if (row_count := sum(self.frame_rows)) > MAX_WINDOW_ROWS:
            raise ValueError(f"a window has {row_count} rows, and the limit is {MAX_WINDOW_ROWS}")


class Scaling(msgspec.Struct, frozen=True, kw_only=True):
    """Normalization. A sensor's *level* is `(asinh(value / knee) - centre) / spread`."""

    knee: tuple[Positive, ...]
    centre: Vector
    spread: tuple[Positive, ...]
    covariance: Matrix  # of the levels
    # The network's input is `expm1(lambda * level) / lambda`, which partly undoes the logarithm.
    box_cox_lambda: Vector | None = field(default=None, name="bend")
    change_gain: Positive  # multiplies the difference between consecutive frames
    clean_air: Vector | None = None  # levels
    # Thresholds on `ChannelNormalizer`'s Mahalanobis distance, channel residuals and drift.
    max_distance: float = field(name="max_novelty")
    max_residual: float | None = field(default=None, name="max_surprise")
    max_drift: float | None = None


class ResponseRange(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Each sensor's extreme values in training. For a resistance, `strongest` is the minimum."""

    weakest: Vector
    strongest: Vector
    # False if the training exposures start like a cold sensor, as they do after a purge.
    detects_warm_up: bool = field(default=True, name="shows_cold")


class LinearResponse(msgspec.Struct, frozen=True, kw_only=True):
    """The least-squares regression of the training levels on terms derived from the labels."""

    weights: Matrix  # (terms, sensors)
    covariance: Matrix  # of the residuals


class Calibration(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """How one unit differs from the training data."""

    fingerprint: str  # of the model that was calibrated
    shift: Vector  # of the levels
    max_distance: float = field(name="max_novelty")
    max_drift: float
    # One value per target, applied to the network's concentration.
    gain: Vector
    offset: Vector
    # Linear discriminant on the levels, (sensors + 1, classes); the last row is the intercept.
    discriminant: Matrix | None = field(name="evidence")
    # Indices into the targets followed by the classes: these are predicted without `shift`.
    uncalibrated_outputs: tuple[int, ...] = ()


class GasSettings(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    circuit: Circuit | None = None
    climate: Climate | None = None
    windowing: Windowing
    scaling: Scaling | None  # None if the model takes raw values
    # None with `independent_rows`.
    response_range: ResponseRange | None = field(default=None, name="swing")
    output_scale: Vector  # per target: the concentration at an output of 1
    failed_in_training: dict[str, str] = {}  # excluded sensor -> the fault's `what`
    independent_rows: bool = False
    class_column: str | None = None
    class_response: LinearResponse | None = field(default=None, name="by_class")
    concentration_response: LinearResponse | None = field(default=None, name="by_amount")
    calibration: Calibration | None = None
