"""Weather radar: classify each gate as ground clutter or not, and describe the clutter regions."""

from pathlib import Path

from vedette_edge.application import Application
from vedette_edge.apps.radar.analyser import RadarAnalyser
from vedette_edge.apps.radar.examples import write_example
from vedette_edge.apps.radar.options import Options
from vedette_edge.apps.radar.outputs import OUTPUT_FIELDS
from vedette_edge.apps.radar.plots import create_plots

APPLICATION = Application(
    RadarAnalyser,
    builtin=Path(__file__).with_name("builtin.bundle"),
    options=Options,
    plots=create_plots,
    output_fields=OUTPUT_FIELDS,
    write_example=write_example,
)
