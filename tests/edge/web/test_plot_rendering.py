import io

import numpy as np
import PIL.Image
import pytest

from vedette_edge.plots import HeatMap, Lines, Polar, Ray, Span
from vedette_edge.web.plot_rendering import HEIGHT_PX, WIDTH_PX, render_plot

TIMES_S = 1.8e9 + np.arange(100_000) / 100


def render_pixels(plot):
    return np.asarray(PIL.Image.open(io.BytesIO(render_plot(plot))).convert("RGB")).astype(int)


def test_single_sample_peak_is_drawn_at_its_time_and_gap_stays_empty():
    values = np.zeros(len(TIMES_S))
    values[75_000], values[20_000:40_000] = 1, np.nan
    pixels = render_pixels(Lines("Peak", TIMES_S, {"a": values}))
    rows, columns = np.nonzero(pixels[..., 2] - pixels[..., 0] > 80)  # the blue curve
    fractions = (columns - columns.min()) / np.ptp(columns)
    assert fractions[rows.argmin()] == pytest.approx(0.75, abs=0.01)
    assert np.ptp(rows) > HEIGHT_PX / 2
    assert not ((fractions > 0.21) & (fractions < 0.39)).any()


@pytest.mark.parametrize(
    "plot",
    [
        Lines("One point", TIMES_S[:1], {"a": np.ones(1)}, spans=[Span(0, 2e9)]),
        Lines("Constant\nµg/m³", TIMES_S, {"a": TIMES_S * 0}, limits={"mild": 1e30}),
        Lines("Dead lane", TIMES_S, {"a": TIMES_S * np.nan, "b": TIMES_S}, lanes=True),
        HeatMap("Heat", np.array([[0, np.nan], [1, 2]]), (1.8e9, 1.8e9 + 60), (0, 20), (0, 2)),
        Polar("Bearing", [Ray(45, 340, "blast"), Ray(200, 900)], 500, "m/s"),
    ],
    ids=lambda plot: plot.title.split()[0],
)
def test_every_type_of_plot_is_drawn(plot):
    pixels = render_pixels(plot)
    assert pixels.shape == (HEIGHT_PX, WIDTH_PX, 3)
    assert (np.ptp(pixels, axis=2) > 80).any()  # data is drawn in colour, and axes in grey


@pytest.mark.parametrize("series", [{}, {"a": TIMES_S * np.nan}])
def test_plot_without_data_gives_no_picture(series):
    assert render_plot(Lines("Empty", TIMES_S, series)) is None
