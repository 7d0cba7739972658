"""Decode PNG, GIF and JPEG files within size limits. Pillow is imported on first use."""

import io
import struct
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vedette_hw.errors import InputError
from vedette_hw.files.streams import read_all_bytes
from vedette_hw.radar.pictures.profile import PixelBox

MAX_MEGABYTES = 64
MAX_PIXELS = 40_000_000  # an 8K screen has 33 million
MAX_FRAMES = 200
MAX_TOTAL_PIXELS = 400_000_000

type Pixels = NDArray[np.uint8]  # (height, width, 3)


@dataclass(frozen=True, eq=False)
class Picture:
    """With a `palette`, `pixels` are indices into it: converting all of them to RGB is slow."""

    pixels: NDArray[np.uint8]
    palette: NDArray[np.uint8] | None = None

    def to_rgb(self, pixels: NDArray[np.uint8]) -> Pixels:
        return pixels if self.palette is None else self.palette.take(pixels, axis=0)

    def crop_rgb(self, box: PixelBox, stride: int = 1) -> Pixels:
        left, top, right, bottom = box
        return self.to_rgb(
            self.pixels[max(top, 0) : bottom : stride, max(left, 0) : right : stride]
        )


class Frame(NamedTuple):
    picture: Picture
    frame_count: int  # of the file


def read_frames(path: Path) -> Iterator[Frame]:
    from PIL import Image

    content = io.BytesIO(read_all_bytes(path, MAX_MEGABYTES))
    too_large = InputError(
        f"{path} is too large: give at most {MAX_PIXELS // 10**6} million pixels, or a loop of "
        f"at most {MAX_FRAMES} frames and {MAX_TOTAL_PIXELS // 10**6} million pixels."
    )
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # MAX_PIXELS is lower
            image = Image.open(content, formats=("PNG", "GIF", "JPEG"))
        # A camera's JPEG may hold a preview as a second frame.
        count = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)
        for index in range(count):
            image.seek(index)
            area = image.width * image.height
            if area > MAX_PIXELS or count > MAX_FRAMES or area * count > MAX_TOTAL_PIXELS:
                raise too_large
            if image.mode == "P":
                swatches = image.crop((0, 0, 256, 1))
                swatches.frombytes(bytes(range(256)))
                yield Frame(Picture(np.asarray(image), _flatten_on_black(swatches)[0]), count)
            else:
                yield Frame(Picture(_flatten_on_black(image)), count)
    except Image.DecompressionBombError as error:
        raise too_large from error
    except (OSError, SyntaxError, ValueError, EOFError, IndexError, struct.error) as error:
        raise InputError(f"{path} is a damaged or cut-off picture: copy it again.") from error


def _flatten_on_black(image: Any) -> NDArray[np.uint8]:
    from PIL import Image

    if not image.has_transparency_data:
        return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
    layer, flat = image.convert("RGBA"), Image.new("RGB", image.size)
    flat.paste(layer, mask=layer)
    return np.asarray(flat)
