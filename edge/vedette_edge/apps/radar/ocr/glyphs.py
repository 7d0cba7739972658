"""The input format and the classes of the digit network."""

import numpy as np
from numpy.typing import NDArray

Ink = NDArray[np.float32]  # 0 is the background and 1 is full ink

OTHER = "x"  # a letter or symbol that is not part of a number
JOINED = "?"  # characters that touch, one of which belongs to a number
CLASSES = "0123456789.-" + OTHER + JOINED
SIDE_PX = 32
_FITTED_PX = 20


def normalize_glyph(ink: Ink) -> Ink:
    """Scale a cropped character to 20 pixels and centre its mass, as in MNIST."""
    from PIL import Image

    scale = _FITTED_PX / max(ink.shape)
    height, width = (max(1, round(side * scale)) for side in ink.shape)
    fitted = np.asarray(Image.fromarray(ink).resize((width, height), Image.Resampling.BILINEAR))
    top, left = (
        min(max(round(SIDE_PX / 2 - mass @ np.arange(len(mass)) / mass.sum()), 0), SIDE_PX - side)
        for mass, side in ((fitted.sum(1), height), (fitted.sum(0), width))
    )
    image = np.zeros((SIDE_PX, SIDE_PX, 1), np.float32)
    image[top : top + height, left : left + width, 0] = fitted / fitted.max()
    return image
