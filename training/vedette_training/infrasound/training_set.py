"""Model inputs with their class indices."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from vedette_hw.signal import Floats


@dataclass(frozen=True, eq=False)
class TrainingSet:
    inputs: Floats
    classes: NDArray[np.int64]  # the label index of every input
    clip_counts: NDArray[np.int64]  # per label, the number of source clips

    @classmethod
    def from_clips(cls, clips: Sequence[tuple[Floats, NDArray[np.int64]]]) -> TrainingSet:
        inputs, classes = zip(*clips, strict=True)
        clip_counts = np.bincount([clip_classes[0] for clip_classes in classes])
        return cls(np.concatenate(inputs), np.concatenate(classes), clip_counts)

    def augment_minority_class(self, seed: int) -> TrainingSet:
        """Double the class with the fewest clips, with samples from a GAN."""
        from vedette_training.infrasound.augmentation import generate_gan_samples

        minority, clip_counts = self.clip_counts.argmin(), self.clip_counts.copy()
        clip_counts[minority] *= 2
        generated = generate_gan_samples(self.inputs[self.classes == minority], seed)
        classes = np.concatenate([self.classes, np.full(len(generated), minority)])
        return TrainingSet(np.concatenate([self.inputs, generated]), classes, clip_counts)
