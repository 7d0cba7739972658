"""Draw sweeps as a radar client would, with text in a font that was not trained on."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from vedette_hw.radar.sweep import Sweep

COLOURS = [
    *("04e9e7", "019ff4", "0300f4", "02fd02", "01c501", "008e00", "fdf802", "e5bc00"),
    *("fd9500", "fd0000", "d40000", "bc0000", "f800fd", "9854c6"),
]
PANEL_PX = 170


def create_sweep(dbz, gate_m=1000.0):
    azimuths_deg = (np.arange(len(dbz)) + 0.5) * 360 / len(dbz)
    return Sweep(
        dbz=np.float32(dbz),
        azimuths_deg=azimuths_deg,
        gate_m=gate_m,
        time_s=0.0,
        elevation_deg=0.5,
        quantity="TH",
    )


def create_shower(azimuth_deg=60):
    """100 km of range, with 32 dBZ on 40 degrees from 40 to 80 km."""
    dbz = np.full((360, 100), np.nan)
    dbz[azimuth_deg : azimuth_deg + 40, 40:80] = 32
    return create_sweep(dbz)


def draw_sweep(sweep, radius_px=200, caption="Elev: 0.50deg", with_map=True):
    """Return the picture and its profile."""
    side, gates = 2 * radius_px, sweep.dbz.shape[1]
    max_range_m = sweep.start_m + gates * sweep.gate_m
    east = (np.arange(side) + 0.5 - radius_px) * max_range_m / radius_px
    north = -east[:, np.newaxis]
    bearings = np.degrees(np.arctan2(east, north)) % 360
    rays = np.searchsorted((sweep.azimuths_deg[:-1] + sweep.azimuths_deg[1:]) / 2, bearings)
    gate = ((np.hypot(east, north) - sweep.start_m) // sweep.gate_m).astype(int)
    dbz = np.where((gate >= 0) & (gate < gates), sweep.dbz[rays, gate.clip(0, gates - 1)], np.nan)
    steps = np.nan_to_num(dbz // 5 + 1).clip(0, len(COLOURS)).astype(int)
    palette = np.uint8([list(bytes.fromhex(colour)) for colour in ["101820", *COLOURS]])
    image = Image.new("RGB", (side + PANEL_PX, side), "#101820")
    image.paste(Image.fromarray(palette[steps]))
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(20)
    for offset_px in range(37, side - 70, side // 7) if with_map else ():
        draw.line((offset_px, 0, side - offset_px, side), "#a0a0a0", 2)
        draw.line((0, offset_px, side - 1, offset_px + 30), "#ffffff", 1)
        draw.text((offset_px, side // 2 - 60), "Town", "#ffffff", ImageFont.load_default(14))
    draw.text((side + 8, 10), caption, "#ffffff", font)
    for step, colour in enumerate(COLOURS):
        draw.rectangle((side + 10, 60 + 10 * step, side + 30, 70 + 10 * step), f"#{colour}")
    return image, {
        "size": list(image.size),
        "plot": [0, 0, side, side],
        "range_km": max_range_m / 1000,
        "gates": round(max_range_m / sweep.gate_m),
        "colours": COLOURS,
        "dbz": [0, 65],
        "elevation_text": [side + 2, 6, side + PANEL_PX, 40],
        "colour_bar": [side + 10, 60, side + 30, 200],
    }


def to_toml(profile):
    return "".join(f"{key} = {value!r}\n" for key, value in profile.items())
