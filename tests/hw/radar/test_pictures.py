import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw

from radar_pictures import create_shower, create_sweep, draw_sweep, to_toml
from support import get_shared_path
from vedette_hw.errors import InputError
from vedette_hw.files import read_recording
from vedette_hw.radar.sweep import Sweep
from vedette_hw.source import SourceOptions


def read_sweeps(path, **radar_table):
    options = SourceOptions(tables={"radar": radar_table})
    return [Sweep.from_chunk(chunk) for chunk in read_recording(path, options)]


def convert_image(image, tmp_path, profile, kind="PNG", **save_options):
    image.save(tmp_path / "picture", kind, **save_options)
    [sweep] = read_sweeps(tmp_path / "picture", picture=profile)
    return sweep


@pytest.mark.parametrize("kind", ["PNG", "GIF", "JPEG"])
def test_echo_has_correct_position_and_map_is_not_echo(kind, tmp_path):
    image, profile = draw_sweep(create_shower())
    sweep = convert_image(image, tmp_path, profile, kind, quality=90)
    assert (sweep.gate_m, sweep.quantity, sweep.elevation_deg) == (1000, "picture", None)
    assert (sweep.dbz[63:97, 42:78] == 32.5).mean() > (0.93 if kind == "JPEG" else 0.999)
    sweep.dbz[58:102, 39:81] = np.nan
    assert np.isnan(sweep.dbz).all()


def test_map_file_removes_lines_in_scale_colours(tmp_path):
    (wet, profile), (dry, _) = (
        draw_sweep(create_shower()),
        draw_sweep(create_sweep(np.full((360, 100), np.nan))),
    )
    expected = convert_image(wet, tmp_path, profile).dbz
    for image in (wet, dry):
        ImageDraw.Draw(image).line((0, 190, 399, 190), "#fd0000", 2)
    assert np.nanmax(convert_image(wet, tmp_path, profile).dbz) == 47.5
    (tmp_path / "profile.toml").write_text(to_toml(profile | {"map_file": "map.png"}))
    with pytest.raises(InputError, match="check map_file"):
        read_sweeps(tmp_path / "picture", profile_file=str(tmp_path / "profile.toml"))
    dry.resize((99, 99)).save(tmp_path / "map.png")
    with pytest.raises(InputError, match="not 570 x 400 pixels"):
        read_sweeps(tmp_path / "picture", profile_file=str(tmp_path / "profile.toml"))
    dry.save(tmp_path / "map.png")
    [sweep] = read_sweeps(tmp_path / "picture", profile_file=str(tmp_path / "profile.toml"))
    assert np.nanmax(sweep.dbz) == 32.5
    assert (sweep.dbz[63:97, 42:78] == 32.5).all()
    assert np.isnan(sweep.dbz[np.isnan(expected)]).all()


def test_colour_maps_to_interval_midpoint(tmp_path):
    dbz = np.tile(np.repeat(np.arange(14) * 5 + 1, 7), (360, 1))
    image, profile = draw_sweep(create_sweep(dbz), with_map=False)
    assert np.array_equal(convert_image(image, tmp_path, profile).dbz, dbz + 1.5)
    uneven = profile | {"dbz": [*range(13), 22]}
    assert convert_image(image, tmp_path, uneven).dbz[0, [0, -8, -1]].tolist() == [0.5, 17, 27]


def test_plot_may_extend_beyond_picture(tmp_path):
    image, profile = draw_sweep(create_shower(), with_map=False)
    complete = convert_image(image, tmp_path, profile).dbz
    cut = {"size": [470, 400], "plot": [-100, 0, 300, 400]}
    cut |= {key: profile[key] for key in ("range_km", "gates", "colours", "dbz")}
    part = convert_image(image.crop((100, 0, 570, 400)), tmp_path, cut).dbz
    assert np.array_equal(part, complete, equal_nan=True)


def test_palette_image_equals_rgb_image(tmp_path):
    image, profile = draw_sweep(create_shower(), with_map=False)
    expected, indexed = convert_image(image, tmp_path, profile).dbz, image.quantize()
    np.testing.assert_array_equal(convert_image(indexed, tmp_path, profile).dbz, expected)
    indexed.info["transparency"] = indexed.getpixel((320, 180))  # the shower's
    assert np.isnan(convert_image(indexed, tmp_path, profile | {"colour_bar": None}).dbz).all()


def test_transparent_pixels_are_not_echo(tmp_path):
    image, profile = draw_sweep(create_shower())
    pixels = np.array(image.convert("RGBA"))
    pixels[:, :400, 3] = 0
    assert np.isnan(convert_image(Image.fromarray(pixels), tmp_path, profile).dbz).all()


def test_each_animation_frame_is_a_sweep(tmp_path):
    (first, profile), (second, _) = draw_sweep(create_shower(60)), draw_sweep(create_shower(200))
    first.save(tmp_path / "loop.gif", save_all=True, append_images=[second])
    sweeps = read_sweeps(tmp_path / "loop.gif", picture=profile)
    assert [(sweep.number, sweep.count) for sweep in sweeps] == [(1, 2), (2, 2)]
    assert [sweep.dbz[220, 60] == 32.5 for sweep in sweeps] == [False, True]


@pytest.mark.parametrize(
    ("name", "rainy", "dry"),
    [
        ("Z9735_20180304120845_0.6_230_REF.png", (35, 190), slice(290, 300)),
        ("Z9735_20180304125031_0.6_230_REF.png", (45, 205), slice(130, 140)),
        ("ZGZ02_20200826123326_0.9_40_REF.png", (130, 150), slice(0)),
        ("radar1.GIF", (324, 113), slice(225, 270)),
        ("radar2.GIF", (21, 202), slice(90, 270)),
    ],
)
def test_real_pictures_match_builtin_profiles(name, rainy, dry):
    [sweep] = read_sweeps(get_shared_path(f"radar/images/{name}"))
    assert sweep.dbz[rainy] > 10
    assert np.isnan(sweep.dbz[dry, 190:] if "Z" in name else sweep.dbz[dry, 100:]).all()


def test_range_overrides_builtin_profile():
    [sweep] = read_sweeps(get_shared_path("radar/images/radar1.GIF"), picture={"range_km": 460})
    assert (sweep.gate_m, sweep.range_text) == (2000, None)


def test_unknown_layout_error_explains_profile(tmp_path):
    with pytest.raises(InputError, match=r"under \[radar.picture\].*size = \[640, 480\], plot"):
        convert_image(Image.new("RGB", (640, 480), "#00c800"), tmp_path, None)


def test_config_table_overrides_profile_file(tmp_path):
    image, profile = draw_sweep(create_shower())
    image.save(tmp_path / "a.png")
    (tmp_path / "p.toml").write_text(to_toml(profile).replace("range_km", "Range-km"), "utf-8-sig")
    table = {"profile_file": str(tmp_path / "p.toml")}
    assert read_sweeps(tmp_path / "a.png", **table)[0].gate_m == 1000
    assert read_sweeps(tmp_path / "a.png", **table, picture={"range_km": 50})[0].gate_m == 500


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"size": [600, 400]}, "is 570 x 400 pixels, but the profile is for 600 x 400"),
        ({"plot": [400, 0, 0, 400]}, "plot must be"),
        ({"range_km": None}, "give range_km"),
        ({"range_km": float("nan")}, "range_km"),
        ({"dbz": [65, 0]}, "dbz must rise"),
        ({"dbz": [0, 5, 10]}, "one number for each colour"),
        ({"colours": ["red", "blue"]}, "colours"),
        ({"colours": ["#FF0000", "ff0000"]}, "must all differ"),
        ({"elevation_text": [0, 0, 900, 20]}, "inside the picture"),
        ({"colour_bar": [0, 0, 20, 20]}, "does not show the profile's colours"),
        ({"colors": []}, "write 'colours'"),
    ],
)
def test_invalid_profile_is_rejected_with_cause(change, message, tmp_path):
    image, profile = draw_sweep(create_shower())
    with pytest.raises(InputError, match=message):
        convert_image(image, tmp_path, profile | change)


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "cannot be read"), ("", "is empty"), ("plot = ", "not TOML"), ("#" * 2**21, "1 MiB")],
    ids=["absent", "empty", "broken", "large"],
)
def test_invalid_profile_file_is_rejected(content, message, tmp_path):
    draw_sweep(create_shower())[0].save(tmp_path / "a.png")
    if content is not None:
        (tmp_path / "p.toml").write_text(content)
    with pytest.raises(InputError, match=message):
        read_sweeps(tmp_path / "a.png", profile_file=str(tmp_path / "p.toml"))


def test_too_many_pixels_or_frames_are_rejected(tmp_path):
    with pytest.raises(InputError, match="too large"):
        convert_image(Image.new("1", (10_000, 9_000)), tmp_path, None)
    frames = [Image.new("L", (4, 4), shade) for shade in range(201)]
    with pytest.raises(InputError, match="too large"):
        convert_image(frames[0], tmp_path, None, "GIF", save_all=True, append_images=frames[1:])


@pytest.mark.parametrize("kind", ["PNG", "GIF", "JPEG"])
def test_corrupt_picture_gives_sweep_or_input_error(kind, tmp_path):
    image, profile = draw_sweep(create_shower(), 100, with_map=False)
    image.save(content := io.BytesIO(), kind)
    complete, path = content.getvalue(), tmp_path / "damaged"
    path.write_bytes(complete[: len(complete) // 2])
    with pytest.raises(InputError, match="damaged or cut-off"):
        read_sweeps(path, picture=profile)

    @settings(max_examples=25, deadline=None, derandomize=True)
    @given(st.integers(8, 900), st.binary(min_size=1, max_size=4))
    def check_corruption(offset, noise):
        path.write_bytes(complete[:offset] + noise + complete[offset + len(noise) :])
        try:
            shapes = {sweep.dbz.shape for sweep in read_sweeps(path, picture=profile)}
        except InputError:
            return
        assert shapes == {(360, 100)}

    check_corruption()
