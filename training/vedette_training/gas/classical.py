"""PCA with LDA, and an RBF SVM: fitted by scikit-learn, and expressed as Keras layers."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from keras import layers, ops
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Ridge
from sklearn.svm import LinearSVC, LinearSVR

from vedette_edge.apps.gas.prediction import LOGIT_SCALE
from vedette_hw.signal import Floats
from vedette_training.gas.augmentation import Augmenter, Batch

EXAMPLE_COUNT = 6000
COMPONENT_COUNT = 20
LANDMARK_COUNT = 256
MAX_SQUARED_DISTANCE = 6.0  # exp(-6) is below one int8 step
MARGIN_LOGITS = 3.0  # logits per unit of the SVM's decision function
# Simulated int8 rounding error in a feature, per unit of the `noise` argument.
COMPONENT_NOISE = 0.5
KERNEL_NOISE = 0.1

type Head = list[Floats]  # a dense layer's weights and biases


def _fit_pca_lda(
    input_layer: Any, augmenter: Augmenter, seed: int, noise: float
) -> tuple[Any, Head]:
    """Concentrations use ridge regression instead of the discriminant."""
    batch = augmenter.sample_batch(EXAMPLE_COUNT)
    x, components = _fit_pca(input_layer, batch, seed, whiten=True)
    components += np.random.default_rng(seed).normal(0, COMPONENT_NOISE * noise, components.shape)
    return x, _fit_head(
        components, batch, augmenter.target_count, Ridge(), LinearDiscriminantAnalysis(), 1.0
    )


def _fit_svm(input_layer: Any, augmenter: Augmenter, seed: int, noise: float) -> tuple[Any, Head]:
    """A reduced SVM: the kernels are centred on k-means landmarks, so its size is fixed."""
    batch = augmenter.sample_batch(EXAMPLE_COUNT)
    x, points = _fit_pca(input_layer, batch, seed, whiten=False)
    landmarks = KMeans(LANDMARK_COUNT, n_init=1, max_iter=10, random_state=seed).fit(points)
    centres = landmarks.cluster_centers_
    # -|x - c|² is linear in x and its squares, and is summed without rounding.
    weights = np.vstack([2 * centres.T, -np.ones_like(centres.T)])
    distance_layer = layers.Dense(LANDMARK_COUNT, activation="relu")
    x = distance_layer(layers.Concatenate()([x, x * x]))
    distance_layer.set_weights([weights, MAX_SQUARED_DISTANCE - (centres**2).sum(axis=1)])
    kernels = np.exp(-np.minimum(landmarks.transform(points) ** 2, MAX_SQUARED_DISTANCE))
    kernels += np.random.default_rng(seed).normal(0, KERNEL_NOISE * noise, kernels.shape)
    regressor = LinearSVR(C=1, epsilon=0.01, dual=True, max_iter=300, random_state=seed)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        head = _fit_head(
            kernels, batch, augmenter.target_count, regressor, LinearSVC(dual=False), MARGIN_LOGITS
        )
    return ops.exp(x - MAX_SQUARED_DISTANCE), head


def _fit_pca(input_layer: Any, batch: Batch, seed: int, *, whiten: bool) -> tuple[Any, Floats]:
    """Each component has unit variance if `whiten`; otherwise the variances sum to 1."""
    flat = batch.inputs.reshape(len(batch.inputs), -1)
    pca = PCA(min(COMPONENT_COUNT, flat.shape[1]), random_state=seed).fit(flat)
    variances = pca.explained_variance_.clip(min=1e-3)
    weights = pca.components_.T / np.sqrt(variances if whiten else variances.sum())
    projection = layers.Dense(weights.shape[1])
    x = projection(layers.Flatten()(input_layer))
    projection.set_weights([weights, -pca.mean_ @ weights])
    return x, (flat - pca.mean_) @ weights


def _fit_head(
    features: Floats,
    batch: Batch,
    target_count: int,
    regressor: Any,
    classifier: Any,
    logit_factor: float,
) -> Head:
    rows = []
    for concentrations in batch.labels[:, :target_count].T:
        is_labelled = ~np.isnan(concentrations)
        regressor.fit(
            features[is_labelled], concentrations[is_labelled], batch.weights[is_labelled]
        )
        rows.append(np.append(regressor.coef_, regressor.intercept_))
    if (one_hot := batch.labels[:, target_count:]).size:
        is_labelled = ~np.isnan(one_hot[:, 0])
        classifier.fit(features[is_labelled], one_hot[is_labelled].argmax(axis=1))
        weights = (
            np.column_stack([classifier.coef_, classifier.intercept_]) * logit_factor / LOGIT_SCALE
        )
        # A class that is absent from the batch gets a constant low logit.
        all_classes = np.zeros((one_hot.shape[1], weights.shape[1]))
        all_classes[:, -1] = -1.0
        all_classes[classifier.classes_] = (
            np.vstack([-weights, weights]) / 2 if len(weights) == 1 else weights
        )
        rows.extend(all_classes)
    return [np.array(rows).T[:-1], np.array(rows)[:, -1]]


ARCHITECTURES: dict[str, Callable[[Any, Augmenter, int, float], tuple[Any, Head]]] = {
    "pca-lda": _fit_pca_lda,
    "svm": _fit_svm,
}
