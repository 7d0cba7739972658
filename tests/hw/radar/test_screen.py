import os

import pytest
from PIL import Image, ImageDraw

from radar_pictures import create_shower, draw_sweep, to_toml
from support import BackgroundCommand, wait_until
from vedette_hw.errors import InputError
from vedette_hw.radar import screen
from vedette_hw.radar.sweep import Sweep
from vedette_hw.signal import Fault, Gap
from vedette_hw.source import SourceOptions
from vedette_hw.sources import open_source
from xvfb import VirtualDisplay

PROFILE = draw_sweep(create_shower())[1]
OPTIONS = SourceOptions(tables={"radar": {"picture": PROFILE}})


@pytest.fixture
def desktop(tmp_path, monkeypatch):
    monkeypatch.setattr(screen, "CAPTURE_INTERVAL_S", 0)
    desktop = VirtualDisplay(tmp_path)
    yield desktop
    desktop.stop()


def read_items(source, count):
    return [item for _ in range(count) for item in source.read()]


def test_sweep_is_emitted_only_after_change(desktop):
    image = draw_sweep(create_shower(60))[0]
    desktop.draw_image(image)
    source = open_source(desktop.region, OPTIONS)
    [chunk] = read_items(source, 4)
    assert Sweep.from_chunk(chunk).dbz[80, 60] == 32.5
    ImageDraw.Draw(image).text((480, 300), "12:00:01")
    desktop.draw_image(image)
    assert read_items(source, 12) == []
    desktop.draw_image(draw_sweep(create_shower(200))[0])
    assert read_items(source, 1) == []  # it may be half drawn
    [chunk] = read_items(source, 3)
    assert Sweep.from_chunk(chunk).dbz[220, 60] == 32.5
    assert (source.get_health().samples, source.close()) == (2, [])


def test_continuously_changing_display_is_emitted(desktop):
    source, items = open_source(desktop.region, OPTIONS), []
    for azimuth_deg in range(screen.MAX_UNSTABLE_CAPTURES):
        desktop.draw_image(draw_sweep(create_shower(azimuth_deg), with_map=False)[0])
        items += source.read()
    assert len(items) == 1


@pytest.mark.parametrize(("colours", "reason"), [(1, "blank"), (2, "nothing over it")])
def test_hidden_client_gives_one_fault_then_gap(desktop, colours, reason):
    window = Image.new("RGB", (570, 400), "white")
    window.putpixel((5, 5), (255 // colours,) * 3)
    desktop.draw_image(window)
    source = open_source(desktop.region, OPTIONS)
    [fault] = read_items(source, 3)
    assert (fault.what, source.get_health().state) == ("unplugged", "unplugged")
    assert reason in fault.reason
    desktop.draw_image(draw_sweep(create_shower())[0])
    gap, chunk = read_items(source, 3)
    assert isinstance(gap, Gap)
    assert len(chunk.records) == 1


def test_lost_display_gives_fault(desktop):
    source = open_source(desktop.region, OPTIONS)
    desktop.stop()
    [fault] = wait_until(source.read)
    assert isinstance(fault, Fault)
    assert "cannot be captured" in fault.reason


@pytest.mark.parametrize(
    ("region", "options", "message"),
    [
        ("left", OPTIONS, "WIDTHxHEIGHT"),
        ("570x400+300+0", OPTIONS, "past the screen's 800 x 600"),
        ("", OPTIONS, "is 800 x 600 pixels, but the profile"),
        ("570x400", SourceOptions(), r"under \[radar.picture\]"),
    ],
)
def test_invalid_configuration_is_rejected_on_open(desktop, region, options, message):
    with pytest.raises(InputError, match=message):
        open_source(f"screen://{region}/{desktop.display}", options)


def test_edge_run_analyses_screen(desktop, tmp_path):
    desktop.draw_image(draw_sweep(create_shower(), caption="Elev: 1.45deg")[0])
    config = tmp_path / "box.toml"
    config.write_text(f"[web]\nport = 0\n[radar.picture]\n{to_toml(PROFILE)}")
    flags = ("--config", config, "--device", "screen://570x400+30+50")
    with BackgroundCommand(
        "edge-run", *flags, env=os.environ | {"DISPLAY": desktop.display}
    ) as box:
        box.wait_until(lambda: box.get_events("clutter"), 400)
        desktop.draw_image(draw_sweep(create_shower(), caption="Elev: 19.50deg")[0])
        box.wait_until(lambda: box.get_events("clutter")[1:])
        box.stop()
    results = [(event["elevation_deg"], event["skipped"]) for event in box.get_events("clutter")]
    assert results == [(1.45, False), (19.5, True)]
