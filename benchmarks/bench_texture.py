"""glcm_map compared with a scikit-image loop and with xarray-spatial."""

from functools import partial

import numpy as np
import xarray as xr
from scipy import ndimage
from skimage.feature import graycomatrix, graycoprops
from xrspatial.glcm import glcm_texture

from harness import Cost, Row, Size, measure_calls
from vedette_edge.kernels import glcm_map

RANDOM = np.random.default_rng(13)
LEVELS, WINDOW, SAMPLED_WINDOWS = 16, 7, 100
SHAPES = {"small": (32, 32), "usual": (360, 492), "10x": (1200, 1476)}
XRSPATIAL_METRICS = ["contrast", "correlation", "energy", "entropy"]


def make_image(shape, blur):
    field = ndimage.gaussian_filter(RANDOM.random(shape), blur)
    return np.rint((field - field.min()) / np.ptp(field) * (LEVELS - 1)).astype(np.uint8)


def compute_skimage_texture(image, pixels):
    radius, angles = WINDOW // 2, np.arange(4) * np.pi / 4
    texture = []
    for y, x in pixels:
        patch = image[max(y - radius, 0) : y + radius + 1, max(x - radius, 0) : x + radius + 1]
        matrix = graycomatrix(patch, [1], angles, LEVELS, symmetric=True, normed=True)
        names = ("contrast", "correlation", "ASM", "entropy")
        texture.append([graycoprops(matrix, name).mean() for name in names])
    return texture


def measure_xrspatial(image):
    raster = xr.DataArray(image.astype(float), dims=("y", "x"))
    glcm_texture(raster[:WINDOW, :WINDOW], XRSPATIAL_METRICS, WINDOW, LEVELS)  # compiles it
    (cost,) = measure_calls(partial(glcm_texture, raster, XRSPATIAL_METRICS, WINDOW, LEVELS))
    texture = cost.answer.sel(metric=XRSPATIAL_METRICS).transpose("y", "x", "metric")
    return cost._replace(answer=texture.to_numpy())


def assert_similar(ours, theirs):
    """xarray-spatial's pairs are ordered and extend one pixel past the window, so maps differ."""
    for feature in range(4):
        pair = np.ma.masked_invalid([ours[..., feature].ravel(), theirs[..., feature].ravel()])
        assert np.ma.corrcoef(pair)[0, 1] > 0.8
    np.testing.assert_allclose(ours[..., 0].mean(), theirs[..., 0].mean(), rtol=0.02)


def measure_rows():
    for name, shape in SHAPES.items():
        size = Size(name, shape[0] * shape[1], "pixels")
        for feature, blur in (("glcm_map, noise", 0), ("glcm_map, smooth", 3)):
            image = make_image(shape, blur)
            pixels = RANDOM.integers(shape, size=(SAMPLED_WINDOWS, 2))
            ours, sampled = measure_calls(
                partial(glcm_map, image, LEVELS, WINDOW),
                partial(compute_skimage_texture, image, pixels),
            )
            np.testing.assert_allclose(ours.answer[tuple(pixels.T)], sampled.answer, atol=1e-8)
            scaled = Cost(sampled.seconds * image.size / SAMPLED_WINDOWS)
            yield Row(feature, "scikit-image, scaled up", ours, scaled, 1000, size=size)
        theirs = measure_xrspatial(image)
        assert_similar(ours.answer, theirs.answer)
        yield Row(feature, "xarray-spatial", ours, theirs, 10, size=size)
