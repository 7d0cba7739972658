import math

import pytest

from vedette_converters.quantization.tolerance import Metrics, QuantizationTolerance
from vedette_hw.errors import VedetteError

FLOAT_METRICS = Metrics({"label": 90.0}, {"co": 10.0, "no": 1.0})


def test_accuracy_loss_passes_up_to_tolerance():
    QuantizationTolerance().check_metrics(
        FLOAT_METRICS, Metrics({"label": 89.0}, {"co": 10.5, "no": 0.5})
    )
    with pytest.raises(VedetteError, match=r"label accuracy fell from 90\.0% to 88\.9%"):
        QuantizationTolerance().check_metrics(
            FLOAT_METRICS, Metrics({"label": 88.9}, FLOAT_METRICS.error)
        )


@pytest.mark.parametrize("error", [1.06, math.nan])
def test_tolerance_applies_to_every_target(error):
    with pytest.raises(VedetteError, match="no error rose"):
        QuantizationTolerance().check_metrics(
            FLOAT_METRICS, Metrics({"label": 95.0}, {"co": 1.0, "no": error})
        )
