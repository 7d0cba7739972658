"""Infrasound on one channel or an array: detection, bearing and source classification."""

from pathlib import Path

from vedette_edge.application import Application
from vedette_edge.apps.infrasound.analyser import InfrasoundAnalyser
from vedette_edge.apps.infrasound.options import Options
from vedette_edge.apps.infrasound.plots import plots

APPLICATION = Application(
    InfrasoundAnalyser,
    builtin=Path(__file__).with_name("builtin.bundle"),
    options=Options,
    archive="mseed",
    plots=plots,
    lead_s=1800.0,  # three time constants of an array's background
)
