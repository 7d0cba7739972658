"""Terahertz time-domain spectroscopy: identify the substance in a shot."""

from pathlib import Path

from vedette_edge.application import Application
from vedette_edge.apps.thz.analyser import ThzAnalyser
from vedette_edge.apps.thz.examples import write_example
from vedette_edge.apps.thz.library import iter_library_rows
from vedette_edge.apps.thz.options import ThzOptions
from vedette_edge.apps.thz.plots import create_plots

APPLICATION = Application(
    start=ThzAnalyser,
    builtin=Path(__file__).with_name("builtin.bundle"),
    options=ThzOptions,
    plots=create_plots,
    library=iter_library_rows,
    write_example=write_example,
)
