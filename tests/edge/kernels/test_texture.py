import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from skimage.feature import graycomatrix, graycoprops

from vedette_edge.kernels import glcm_map


def compute_skimage_features(image, levels, window, y, x):
    radius = window // 2
    patch = image[max(y - radius, 0) : y + radius + 1, max(x - radius, 0) : x + radius + 1]
    matrix = graycomatrix(patch, [1], np.arange(4) * np.pi / 4, levels, True, True)
    return [graycoprops(matrix, p).mean() for p in ("contrast", "correlation", "ASM", "entropy")]


@given(
    st.tuples(st.integers(1, 9), st.integers(1, 9)),
    st.sampled_from([1, 2, 5, 16]),
    st.sampled_from([3, 5, 7, 21]),
    st.sampled_from([0.1, 1]),
)
def test_equals_scikit_image_at_every_pixel(shape, levels, window, filled):
    rng = np.random.default_rng(shape)
    image = (rng.integers(levels, size=shape) * (rng.random(shape) < filled)).astype(np.uint8)
    expected = [
        compute_skimage_features(image, levels, window, *pixel) for pixel in np.ndindex(shape)
    ]
    np.testing.assert_allclose(glcm_map(image, levels, window).reshape(-1, 4), expected, atol=1e-9)


@pytest.mark.compiled
def test_all_256_levels_in_a_wide_window():
    image = np.random.default_rng(0).choice(np.uint8([0, 254, 255]), size=(210, 210))
    texture = glcm_map(image, 256, 201)
    np.testing.assert_allclose(
        texture[104, 104], compute_skimage_features(image, 256, 201, 104, 104), atol=1e-9
    )


@pytest.mark.compiled
def test_does_not_drift_along_a_row():
    image = np.random.default_rng(0).integers(16, size=(7, 50_000))
    image[:, -7:] = 9
    texture = glcm_map(image, 16, 7)
    np.testing.assert_array_equal(texture[:, -50:], glcm_map(image[:, -60:], 16, 7)[:, -50:])
    assert texture[3, -4].tolist() == pytest.approx([0, 1, 1, 0], abs=1e-15)


def test_output_is_independent_of_dtype_and_layout():
    image = np.random.default_rng(0).integers(8, size=(9, 12), dtype=np.uint8)
    expected = glcm_map(image, 8, 3)
    image.flags.writeable = False
    for form in (image, image.tolist(), image.astype(np.float32), np.asfortranarray(image)):
        np.testing.assert_array_equal(glcm_map(form, 8, 3), expected)


def test_empty_input_gives_empty_output():
    assert glcm_map(np.empty((0, 5), np.uint8), 4, 3).shape == (0, 5, 4)


@pytest.mark.parametrize("pixel", [4, 256, -1, 0.5, np.nan, np.inf, "1"])
def test_rejects_invalid_pixel_value(pixel):
    with pytest.raises(ValueError, match="0 to 3"):
        glcm_map([[0, pixel]], 4, 3)


@pytest.mark.parametrize(
    ("image", "levels", "window", "cause"),
    [
        ([0, 1], 4, 3, "two axes"),
        ([[0]], 257, 3, "levels"),
        ([[0]], 4, 4, "odd"),
        ([[0]], 4, 1, "window"),
        (np.ma.masked_equal([[0, 1]], 1), 4, 3, "masked"),
    ],
)
def test_rejects_invalid_arguments(image, levels, window, cause):
    with pytest.raises(ValueError, match=cause):
        glcm_map(image, levels, window)
