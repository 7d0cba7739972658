"""The metrics of a model, and how much they may degrade in int8."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from vedette_hw.errors import VedetteError
from vedette_hw.signal import Floats


@dataclass(frozen=True)
class Metrics:
    """Validation scores by target name, such as `label` or `co_ppm`. Stored in manifests."""

    accuracy_percent: Mapping[str, float] = field(default_factory=dict)
    error: Mapping[str, float] = field(default_factory=dict)  # mean absolute

    def __str__(self) -> str:
        parts = [f"{name} accuracy {value:.1f}%" for name, value in self.accuracy_percent.items()]
        parts += [f"{name} error {value:.4g}" for name, value in self.error.items()]
        return ", ".join(parts)


type MetricsFunction = Callable[[Floats], Metrics]  # takes the outputs on the validation inputs


@dataclass(frozen=True)
class QuantizationTolerance:
    accuracy_points: float = 1.0  # maximum loss of accuracy, in percentage points
    error_percent: float = 5.0  # maximum relative increase of an error

    def check_metrics(self, float_metrics: Metrics, int8_metrics: Metrics) -> None:
        """Raise `VedetteError` if a metric exceeds the tolerance, or is NaN."""
        for name, float_value in float_metrics.accuracy_percent.items():
            int8_value = int8_metrics.accuracy_percent[name]
            if not float_value - int8_value <= self.accuracy_points:
                raise _create_tolerance_error(
                    f"{name} accuracy fell from {float_value:.1f}% to {int8_value:.1f}%",
                    f"--max-accuracy-loss {self.accuracy_points:g} (points)",
                )
        for name, float_value in float_metrics.error.items():
            int8_value = int8_metrics.error[name]
            if not int8_value <= float_value * (1 + self.error_percent / 100):
                raise _create_tolerance_error(
                    f"{name} error rose from {float_value:.4g} to {int8_value:.4g}",
                    f"--max-error-rise {self.error_percent:g} (per cent)",
                )


def _create_tolerance_error(loss: str, limit: str) -> VedetteError:
    return VedetteError(
        f"No bundle was written: in int8 the {loss}, more than {limit} allows; "
        "give more varied recordings, or raise that limit."
    )
