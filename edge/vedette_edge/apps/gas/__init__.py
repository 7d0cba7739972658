"""The gas application: concentrations, classes and alarms from a metal-oxide (MOS) sensor array."""

from collections.abc import Mapping
from pathlib import Path

from vedette_edge.application import Analyser, Application, Command, Predict, Site
from vedette_edge.apps.gas.calibration import command as calibrate
from vedette_edge.apps.gas.calibration.transfer import transfer_calibration
from vedette_edge.apps.gas.direct import DirectAnalyser, create_direct_manifest
from vedette_edge.apps.gas.options import GasOptions
from vedette_edge.apps.gas.plots import plots
from vedette_edge.manifest import Manifest
from vedette_hw.signal import SignalSpec


def _create_analyser(
    manifest: Manifest, models: Mapping[str, Predict], spec: SignalSpec, site: Site
) -> Analyser:
    if not models:
        return DirectAnalyser(manifest, spec, site)
    from vedette_edge.apps.gas.analyser import GasAnalyser  # defers the numba import

    return GasAnalyser(manifest, models, spec, site)


APPLICATION = Application(
    start=_create_analyser,
    builtin=Path(__file__).with_name("builtin.bundle"),
    options=GasOptions,
    without_model=create_direct_manifest,
    plots=plots,
    transfer_calibration=transfer_calibration,
    commands={
        "calibrate": Command(
            "Adapt the model to this unit.", calibrate.add_arguments, calibrate.run
        )
    },
)
