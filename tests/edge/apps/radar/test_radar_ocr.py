"""Pictures through the built-in bundle."""

import gzip
import io
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

from radar_pictures import create_shower, draw_sweep
from support import get_shared_path, parse_events, run_cli
from vedette_edge.apps.radar import APPLICATION
from vedette_edge.apps.radar.ocr.captions import read_elevation
from vedette_edge.bundle import load_bundle
from vedette_edge.pipeline import Pipeline
from vedette_hw.files import read_recording
from vedette_hw.radar.hdf5.volume import read_sweeps
from vedette_hw.radar.sweep import SPEC, get_mask
from vedette_hw.source import SourceOptions

FONTS = Path(matplotlib.get_data_path(), "fonts", "ttf")


@pytest.fixture(scope="module")
def bundle():
    return load_bundle(APPLICATION.builtin)


@pytest.fixture(scope="module")
def digits(bundle):
    return bundle.create_models()["digits"]


def analyse_picture(bundle, image, profile, tmp_path):
    image.save(tmp_path / "a.png")
    options = SourceOptions(tables={"radar": {"picture": profile}})
    [chunk] = read_recording(tmp_path / "a.png", options)
    return analyse_chunk(bundle, chunk)


def analyse_chunk(bundle, chunk):
    pipeline = Pipeline(bundle, SPEC)
    [event] = pipeline.push_chunk(chunk)
    return event, get_mask(pipeline.annotated_chunk.records[0])


def render_line(text, font=None, size_px=20, ink="white", background="black", quality=None):
    face = ImageFont.truetype(FONTS / font, size_px) if font else ImageFont.load_default(size_px)
    image = Image.new("RGB", (12 * size_px, 2 * size_px), background)
    ImageDraw.Draw(image).text((size_px / 2, size_px / 3), text, ink, face)
    if quality:
        image.save(content := io.BytesIO(), "JPEG", quality=quality)
        image = Image.open(content)
    return np.asarray(image)


def test_digit_network_reaches_published_mnist_accuracy(digits):
    images, labels = (
        np.frombuffer(
            gzip.decompress(get_shared_path(f"radar/mnist/t10k-{name}-ubyte.gz").read_bytes()), "B"
        )
        for name in ("images-idx3", "labels-idx1")
    )
    padded = np.pad(images[16:].reshape(-1, 28, 28, 1), [(0, 0), (2, 2), (2, 2), (0, 0)])
    assert not digits.list_float_tensors()
    assert np.mean(digits(padded / np.float32(255)).argmax(1) == labels[8:]) >= 0.988


def test_edge_run_reads_elevation_and_range_from_real_pictures():
    printed = {
        "Z9735_20180304120845_0.6_230_REF.png": (0.57, 230),
        "Z9735_20180304125031_0.6_230_REF.png": (0.62, 230),
        "ZGZ02_20200826123326_0.9_40_REF.png": (0.90, 40),
        "radar1.GIF": (None, 230),
        "radar2.GIF": (None, 125),
    }
    result = run_cli(
        "edge-run", "--input", *(get_shared_path(f"radar/images/{name}") for name in printed)
    )
    assert printed == {
        Path(event["input"]).name: (event["elevation_deg"], round(event["gate_m"] * 0.230))
        for event in parse_events(result.stdout, "clutter")
        if not event["skipped"]
    }


@pytest.mark.parametrize(
    ("text", "degrees"),
    [
        ("Elev: 0.57deg", 0.57),
        ("Elev: -0.20deg", -0.2),
        ("EL=19.5°", 19.5),
        ("Tilt 3: 2,4 deg", 2.4),
        ("11.0", 11.0),
        ("Elev: 15deg", None),
        ("Elev: 95.0deg", None),
        ("Elev: N/A", None),
        ("2018.03.04", None),
        ("Az 12.5 El 0.5", None),
        ("", None),
    ],
)
@pytest.mark.parametrize(("ink", "background"), [("white", "black"), ("navy", "silver")])
def test_elevation_is_read_only_if_unambiguous(digits, text, degrees, ink, background):
    assert (
        read_elevation(render_line(text, "DejaVuSans.ttf", 20, ink, background), digits) == degrees
    )


@settings(max_examples=200, deadline=None, derandomize=True)
@given(
    st.integers(-200, 4500),
    st.sampled_from([None, "cmtt10.ttf", "cmr10.ttf", "STIXGeneralItalic.ttf"]),
    st.integers(6, 36),
    st.sampled_from([None, 30, 75]),
)
def test_unseen_fonts_give_correct_number_or_none(digits, hundredths, font, size_px, quality):
    text = render_line(f"Elev: {hundredths / 100:.2f}deg", font, size_px, quality=quality)
    assert read_elevation(text, digits) in (None, hundredths / 100)


def test_noise_and_cropped_text_give_no_elevation(digits):
    noise = np.random.default_rng(0).integers(0, 256, (200, 2000), np.uint8)
    text = render_line("10.57", "DejaVuSans.ttf")
    for unreadable in (noise, noise[:20, :60], text[:20], text[:, :62], text[:, 17:]):
        assert read_elevation(unreadable, digits) is None


@pytest.mark.parametrize(
    ("caption", "expected"),
    [("Elev: 2.40deg", (2.4, False)), ("Elev: 9.90deg", (9.9, True)), ("Elev: #", (None, False))],
)
def test_high_elevation_is_skipped_but_unreadable_is_not(bundle, caption, expected, tmp_path):
    event, _ = analyse_picture(bundle, *draw_sweep(create_shower(), caption=caption), tmp_path)
    assert (event["elevation_deg"], event["skipped"]) == expected


def test_unreadable_range_skips_sweep(bundle, tmp_path):
    image, profile = draw_sweep(create_shower(), caption="Range: far")
    profile |= {"range_km": None, "range_text": profile["elevation_text"]}
    event, _ = analyse_picture(bundle, image, profile, tmp_path)
    assert event["skipped"]
    assert "set range_km" in event["reason"]


def compute_region_overlaps(other, mask, sweep):
    """For each region of 200 km2 or more, the fraction within one gate of `other`."""
    labels, count = ndimage.label(mask, np.ones((3, 3)))
    gate_km2 = np.radians(sweep.ray_deg) * sweep.ranges_m * sweep.gate_m / 1e6
    near = ndimage.maximum_filter(other, 3, mode=("wrap", "constant"))
    areas, overlaps = (
        ndimage.sum_labels(item * gate_km2, labels, np.arange(1, count + 1))
        for item in (mask, near)
    )
    return (overlaps / areas)[areas >= 200]


@pytest.mark.parametrize("radar", ["frale", "frbol", "fropo", "frnim"])
def test_picture_and_file_give_same_large_regions(bundle, radar, tmp_path):
    volume = read_sweeps(get_shared_path(f"radar/opera2015/{radar}_pvol_20151010T0000Z.h5"))
    sweep = min(volume, key=lambda item: item.elevation_deg)
    file_event, file_mask = analyse_chunk(bundle, sweep.to_chunk())
    picture_event, picture_mask = analyse_picture(bundle, *draw_sweep(sweep, 700), tmp_path)
    for one, other in ((file_mask, picture_mask), (picture_mask, file_mask)):
        overlaps = compute_region_overlaps(other, one, sweep)
        assert len(overlaps) > 0
        assert overlaps.min() >= 0.8
    assert picture_event["area_km2"] == pytest.approx(file_event["area_km2"], rel=0.25)
