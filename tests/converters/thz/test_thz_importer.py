import numpy as np
import pytest

from thz_shots import SUGARS, write_shots
from vedette_converters.adopter import UserModelSpec
from vedette_converters.request import Request
from vedette_converters.thz.importer import ADOPTER
from vedette_hw.errors import InputError


def test_imported_network_keeps_label_order(tmp_path):
    request, labels = Request((write_shots(tmp_path, SUGARS),)), ("lactose", "fructose")
    result = ADOPTER(UserModelSpec((256, 1), (2,), labels), request)
    assert result.manifest.labels == labels
    assert result.dataset.validation_inputs.shape == (16, 256, 1)
    assert result.dataset.compute_metrics(np.eye(2).repeat(8, axis=0)).accuracy_percent == {
        "label": 100
    }
    with pytest.raises(InputError, match=r"takes \(256,\)"):
        ADOPTER(UserModelSpec((500,), (2,), labels), request)
    with pytest.raises(InputError, match="--labels"):
        ADOPTER(UserModelSpec((256,), (2,), ()), request)
