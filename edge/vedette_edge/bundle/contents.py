"""A bundle in memory, and the known-answer tests that verify it on this computer."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vedette_edge.application import Application, Site
from vedette_edge.bundle.interpreter import Model
from vedette_edge.manifest import BundleError, Manifest
from vedette_hw.signal import Chunk, Floats, Record, SignalSpec, counted_chunk
from vedette_hw.util.plugins import load_plugin

# In quantization steps of the output. CPUs can round differently by one step in each layer, and a
# deep network amplifies that in a few of its outputs.
MEAN_TOLERANCE_STEPS = 2.0
MAX_TOLERANCE_STEPS = 16.0


@dataclass(frozen=True, eq=False)
class KnownAnswer:
    """Raw samples, and every output of each model when they pass through the stages."""

    spec: SignalSpec
    samples: Floats
    scores: Mapping[str, Floats]
    records: tuple[Record, ...] = ()

    def to_chunk(self) -> Chunk:
        return replace(counted_chunk(self.spec, self.samples), records=self.records)


@dataclass(frozen=True, eq=False)
class Bundle:
    manifest: Manifest
    flatbuffers: Mapping[str, bytes]
    known_answers: tuple[KnownAnswer, ...] = ()

    def create_models(self) -> dict[str, Model]:
        """Create new interpreters. They are stateful, so pipelines must not share them."""
        return {name: Model(flatbuffer) for name, flatbuffer in self.flatbuffers.items()}

    @property
    def application(self) -> Application:
        application: Application = load_plugin("application", self.manifest.application)
        return application

    @property
    def title(self) -> str | None:
        """The `model` field of events: None for a bundle without networks."""
        return self.manifest.title if self.flatbuffers else None

    def compute_known_answer(self, excerpt: Chunk, models: Mapping[str, Model]) -> KnownAnswer:
        """Run `excerpt` through a new analyser, and record the outputs of `models`."""
        recorders = {name: _OutputRecorder(model) for name, model in models.items()}
        columns, spec = self.manifest.select(excerpt.spec)
        # Paths are private to the training computer.
        records = tuple(replace(record, path=None) for record in excerpt.records)
        answer = KnownAnswer(spec, excerpt.samples[:, columns], {}, records)
        analyser = self.application.start(self.manifest, recorders, spec, Site())
        chunk = answer.to_chunk()
        for part in [chunk[row : row + 1] for row in range(len(records))] or [chunk]:
            analyser.push(part)
        analyser.finish()
        scores = {name: recorder.get_scores() for name, recorder in recorders.items()}
        return replace(answer, scores=scores)

    def verify_known_answers(self) -> None:
        """Raise `BundleError` if the outputs differ on this computer. It also compiles kernels."""
        if not self.known_answers:
            raise BundleError("it has no known answers")
        models = self.create_models()
        for name in models:
            if not any(len(answer.scores[name]) for answer in self.known_answers):
                raise BundleError(f"no known answer reaches its model {name!r}")
        for expected in self.known_answers:
            actual = self.compute_known_answer(expected.to_chunk(), models)
            for name, scores in actual.scores.items():
                _compare_scores(scores, expected.scores[name], models[name].output_step)


class _OutputRecorder:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._outputs: list[Floats] = [np.empty((0, *model.output_shape))]

    def __call__(self, batch: NDArray[Any]) -> Floats:
        self._outputs.append(self._model(batch))
        return self._outputs[-1].copy()

    def get_scores(self) -> Floats:
        return np.concatenate(self._outputs)


def _compare_scores(scores: Floats, expected: Floats, step: float) -> None:
    if not step:
        raise BundleError("its model is not int8")
    if scores.shape != expected.shape:
        raise BundleError(
            f"its known answers have scores of shape {expected.shape}, but {scores.shape} came out"
        )
    error_steps = np.abs(scores - expected) / step
    if error_steps.size and not (
        error_steps.mean() <= MEAN_TOLERANCE_STEPS and error_steps.max() <= MAX_TOLERANCE_STEPS
    ):
        raise BundleError(
            f"its known answers come out wrong here, by up to {error_steps.max():.0f} int8 steps"
        )
