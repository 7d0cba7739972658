"""Write one shot to a file that the THz readers load without loss."""

import io

import numpy as np

from vedette_hw.thz.shot import Curve, Shot

_METADATA_TITLES = {
    "thickness_mm": "Thickness (mm)",
    "reference_thickness_mm": "Reference thickness (mm)",
}


def encode_shot(shot: Shot) -> tuple[str, bytes]:
    """Return a file suffix and the content: CSV for an absorption spectrum, else dotThz."""
    if shot.absorption:
        return ".csv", _encode_spectrum(shot.absorption)
    return ".thz", _encode_dotthz(shot)


def _encode_spectrum(spectrum: Curve) -> bytes:
    content = io.BytesIO()
    header = "Frequency (THz),Absorption"
    np.savetxt(content, np.column_stack(spectrum), "%.17g", ",", header=header, comments="")
    return content.getvalue()


def _encode_dotthz(shot: Shot) -> bytes:
    import h5py

    roles = {"Sample": shot.sample, "Reference": shot.reference, "Baseline": shot.baseline}
    traces = {role: trace for role, trace in roles.items() if trace}
    metadata = {
        title: shot.facts[key] for key, title in _METADATA_TITLES.items() if key in shot.facts
    }
    content = io.BytesIO()
    with h5py.File(content, "w") as file:
        group = file.create_group("Measurement")
        group.attrs.update(
            thzVer="1.00", dsDescription=",".join(traces), mdDescription=",".join(metadata)
        )
        for number, trace in enumerate(traces.values(), 1):
            group[f"ds{number}"] = np.column_stack(trace)
        for number, value in enumerate(metadata.values(), 1):
            group.attrs[f"md{number}"] = value
        if shot.facts.get("may_run_backwards"):
            group.attrs["mayRunBackwards"] = 1  # an extension of dotThz
    return content.getvalue()
