"""The plug-in interface of `edge-convert`, under the entry point group `vedette.adopters`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from vedette_converters.quantization.convert import QuantizationDataset, Shape
from vedette_converters.request import Request
from vedette_edge.manifest import Manifest
from vedette_hw.signal import Chunk


@dataclass(frozen=True)
class ImportResult:
    """Everything that a bundle needs besides the int8 model.

    Attributes:
        manifest: `edge-convert` adds the name, version and scores.
        model_name: The key under which the analyser looks the model up.
        dataset: The inputs that calibrate and validate the quantization.
        excerpts: As in `Draft`.
    """

    manifest: Manifest
    model_name: str
    dataset: QuantizationDataset
    excerpts: Sequence[Chunk]


@dataclass(frozen=True)
class UserModelSpec:
    input_shape: Shape  # without the batch dimension
    output_shape: Shape
    labels: tuple[str, ...]  # from `--labels`: the class of each output; empty if not given


class Adopter(Protocol):
    def __call__(self, model: UserModelSpec, request: Request, /) -> ImportResult:
        """Prepare the import of a user's model into an application.

        Args:
            model: The model's shapes and classes. Its weights are not available.
            request: The recordings, to be replayed through the application's stages.

        Raises:
            InputError: The shapes, labels or recordings do not fit the application.
        """
