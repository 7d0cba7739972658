"""Examples for the digit network: handwritten digits, rendered characters, and distortions."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from string import ascii_letters, digits

import matplotlib
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from vedette_edge.apps.radar.ocr.glyphs import CLASSES, JOINED, OTHER, SIDE_PX, Ink, normalize_glyph
from vedette_edge.kernels.jit import kernel
from vedette_hw.errors import InputError

Examples = tuple[Ink, NDArray[np.int64]]

TRAINING_FONTS = (
    *("DejaVuSans", "DejaVuSans-Bold", "DejaVuSans-Oblique", "DejaVuSansMono"),
    *("DejaVuSansMono-Bold", "DejaVuSerif", "DejaVuSerif-Bold", "STIXGeneral", "STIXGeneralBol"),
    *("cmss10", "cmb10"),
)
VALIDATION_FONTS = ("cmtt10", "cmr10")
# The excluded letters look like digits in many fonts. The layout check resolves them.
_LETTERS = [letter for letter in ascii_letters if letter not in "OoIlSsZz"]
_OTHERS = [*_LETTERS, *"dddkkkggee::::====()", "de", "eg", "km", "ev"]
_CLASS_WEIGHTS = np.array([1.0] * 10 + [1.0, 0.5, 5.0, 4.0])
_MNIST_SIDE_PX = 28
_WARP_KNOTS = 7


def read_mnist(path: Path) -> Examples:
    """Read MNIST digits from a table of 784 pixels and a label."""
    if not path.is_file():
        raise InputError(f"{path} is missing: set VEDETTE_DATA to the directory of recordings.")
    table = np.loadtxt(path, np.uint8, delimiter=",")
    return pad_mnist_images(table[:, :-1]), table[:, -1].astype(np.int64)


def pad_mnist_images(pixels: NDArray[np.uint8]) -> Ink:
    """Pad MNIST's images to the network's size."""
    images = pixels.reshape(-1, _MNIST_SIDE_PX, _MNIST_SIDE_PX, 1).astype(np.float32) / 255
    margin = ((SIDE_PX - _MNIST_SIDE_PX) // 2,) * 2
    return np.pad(images, ((0, 0), margin, margin, (0, 0))).astype(np.float32)


def render_examples(fonts: Sequence[str], count: int, rng: np.random.Generator) -> Examples:
    labels = rng.choice(len(CLASSES), count, p=_CLASS_WEIGHTS / _CLASS_WEIGHTS.sum())
    images = [_render_glyph(_sample_text(CLASSES[label], rng), fonts, rng) for label in labels]
    return np.stack(images), labels


@cache
def load_font(name: str, size_px: int) -> ImageFont.FreeTypeFont:
    path = Path(matplotlib.get_data_path(), "fonts", "ttf", f"{name}.ttf")
    return ImageFont.truetype(path, size_px, layout_engine=ImageFont.Layout.BASIC)


def _sample_text(label: str, rng: np.random.Generator) -> str:
    if label == OTHER:
        return _OTHERS[rng.integers(len(_OTHERS))]
    if label == JOINED:
        one, two = (digits[index] for index in rng.integers(10, size=2))
        pairs = (one + two, one + two, one + ".", "." + one, "-" + one, one + "d", one + "k")
        return (*pairs, f"{one}.{two}")[rng.integers(len(pairs) + 1)]
    return "," if label == "." and rng.random() < 0.3 else label


def _render_glyph(text: str, fonts: Sequence[str], rng: np.random.Generator) -> Ink:
    is_bitmap = rng.random() < 0.2  # a small screen font, made bold by printing it twice
    size_px = int(rng.integers(10, 16)) if is_bitmap else round(10 * 4.5 ** rng.random())
    face = load_font(fonts[int(rng.integers(len(fonts)))], size_px)
    canvas = Image.new("L", (4 * size_px, 2 * size_px))
    draw = ImageDraw.Draw(canvas)
    draw.fontmode = "1" if is_bitmap or rng.random() < 0.15 else "L"
    left, squeeze = size_px / 2 + rng.random(), rng.uniform(0.75, 1)
    for character in text:
        if text == "1" and rng.random() < 0.5:
            _draw_footless_one(draw, size_px, rng)
        elif text == "." and rng.random() < 0.5:  # few of the fonts have a round point
            radius_px = size_px * rng.uniform(0.1, 0.3)
            draw.ellipse([size_px - radius_px] * 2 + [size_px + radius_px] * 2, 255)
        else:
            draw.text((left, size_px / 4), character, 255, face)
        left += squeeze * face.getlength(character)
    if text == "0" and rng.random() < 0.3 and (box := canvas.getbbox()):  # a slashed zero
        inset = (box[3] - box[1]) * rng.uniform(0.15, 0.3)
        slash = (box[0] + 1, box[3] - 1 - inset, box[2] - 2, box[1] + inset)
        draw.line(slash, 255, max(1, round(size_px * rng.uniform(0.05, 0.12))))
    ink = np.asarray(canvas, np.float32)
    if is_bitmap:
        ink = np.maximum(ink, np.roll(ink, 1, axis=1))
    if not ink.any():  # a thin stroke can vanish at a small size
        return _render_glyph(text, fonts, rng)
    rows, columns = np.nonzero(ink >= rng.uniform(0.3, 0.65) * ink.max())
    cropped = ink[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]
    if text in set("0689") and cropped.mean() > 0.72 * ink.max():  # its hole is filled in
        return _render_glyph(text, fonts, rng)
    return normalize_glyph(cropped)


def _draw_footless_one(draw: ImageDraw.ImageDraw, size_px: int, rng: np.random.Generator) -> None:
    """Draw a 1 as in Arial. No training font has this form, so it would be read as 7."""
    flag, drop, stroke = size_px * rng.uniform([0.15, 0.03, 0.06], [0.3, 0.22, 0.14])
    stem, top = size_px, size_px // 2
    for end in ((stem - flag, top + drop), (stem, top + 0.7 * size_px)):
        draw.line(((stem, top), end), 255, max(1, round(stroke)))


def augment_images(images: Ink, strength: float, rng: np.random.Generator) -> Ink:
    """Apply a random affine transform and elastic distortion, and vary the stroke weight."""
    count = len(images)
    angle_rad = rng.normal(0, 0.13 * strength, count)
    matrices = np.array(
        [[np.cos(angle_rad), -np.sin(angle_rad)], [np.sin(angle_rad), np.cos(angle_rad)]]
    ).T
    matrices += strength * rng.normal(0, [[0.06, 0.04], [0.12, 0.11]], (count, 2, 2))
    offsets = np.arange(SIDE_PX) - SIDE_PX / 2
    grid = np.stack(np.meshgrid(offsets, offsets, indexing="ij")).reshape(2, -1)
    coordinates = (matrices.astype(np.float32) @ grid.astype(np.float32)).reshape(
        count, 2, SIDE_PX, -1
    )
    coordinates += SIDE_PX / 2 + rng.normal(0, 0.7, (count, 2, 1, 1))
    knots = np.linspace(offsets[0], offsets[-1], _WARP_KNOTS)
    basis = np.exp(-0.5 * ((offsets[:, np.newaxis] - knots) / 3.5) ** 2).astype(np.float32)
    displacements = rng.normal(0, strength, (count, 2, _WARP_KNOTS, _WARP_KNOTS))
    displacements *= rng.uniform(0.2, 1.3, (count, 1, 1, 1))
    coordinates += basis @ displacements.astype(np.float32) @ basis.T
    weights = np.exp(rng.normal(0, 0.5 * strength, (count, 1, 1, 1))).astype(np.float32)
    result: Ink = _interpolate_bilinear(images, coordinates) ** weights
    return result


@kernel
def _interpolate_bilinear(images: Ink, coordinates: Ink) -> Ink:
    result = np.zeros_like(images)
    for index, row, column in np.ndindex(images.shape[:3]):
        y, x = coordinates[index, 0, row, column], coordinates[index, 1, row, column]
        if 0 <= y < SIDE_PX - 1 and 0 <= x < SIDE_PX - 1:
            top, left = int(y), int(x)
            down, right = y - top, x - left
            for step, weight in ((0, 1 - down), (1, down)):
                near, far = (
                    images[index, top + step, left, 0],
                    images[index, top + step, left + 1, 0],
                )
                result[index, row, column, 0] += weight * (near * (1 - right) + far * right)
    return result
