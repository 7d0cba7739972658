"""Carry a unit's calibration over to the candidate of an update, or fit it again."""

from collections.abc import Mapping
from typing import Any

import msgspec

from vedette_edge.application import Predict, Site
from vedette_edge.apps.gas.calibration.exposures import decode_exposures, encode_exposures
from vedette_edge.apps.gas.calibration.marks import load_marked_recordings
from vedette_edge.apps.gas.calibration.storage import (
    MAX_OTHER_CALIBRATIONS,
    StoredCalibration,
    compute_fingerprint,
    decode_stored_calibration,
)
from vedette_edge.apps.gas.options import GasOptions
from vedette_edge.apps.gas.preprocessing.conditioning import select_circuit
from vedette_edge.apps.gas.settings import Calibration, GasSettings
from vedette_edge.cli.ctl.api import BoxConfig, DataDir, SensorData
from vedette_edge.manifest import Manifest
from vedette_hw.errors import InputError
from vedette_hw.util.config import read_settings

MIN_MARKED_EXPOSURES = 3  # fewer marks are unlikely to be those of a calibration


def transfer_calibration(
    active: Manifest | None,
    candidate: Manifest,
    models: Mapping[str, Predict],
    site: Site,
    data: DataDir,
    sensor: str,
) -> dict[str, Any] | None:
    """Implement `Application.transfer_calibration`."""
    stored, fingerprint = (
        decode_stored_calibration(site.calibration),
        compute_fingerprint(candidate),
    )
    if not models or any(entry.fingerprint == fingerprint for entry in stored.list_current()):
        return None
    in_use = _find_calibration_in_use(stored, active)
    has_embedded = candidate.settings_as(GasSettings).calibration is not None
    if in_use and in_use.fingerprint == fingerprint:
        calibration = in_use
        if has_embedded or stored.find_calibration(candidate):
            return None
    elif in_use or stored.calibration:
        try:
            calibration, stored = _refit_calibration(
                stored, candidate, models, site, SensorData(sensor, BoxConfig(), data)
            )
        except InputError:
            if in_use and not _is_identity(in_use) and not has_embedded:
                raise
            return None
    else:
        return None
    # Candidates that never became active must not evict the active model's calibration.
    others = sorted(stored.transferred, key=lambda entry: entry != in_use)
    transferred = (calibration, *others)[:MAX_OTHER_CALIBRATIONS]
    content: dict[str, Any] = msgspec.to_builtins(
        msgspec.structs.replace(stored, transferred=transferred)
    )
    return content


def _find_calibration_in_use(
    stored: StoredCalibration, active: Manifest | None
) -> Calibration | None:
    if active is None:
        return stored.calibration
    if not active.settings:  # a sensor that needs no model
        return None
    return stored.find_calibration(active) or active.settings_as(GasSettings).calibration


def _is_identity(calibration: Calibration) -> bool:
    return not any(calibration.shift) and calibration.discriminant is None


def _refit_calibration(
    stored: StoredCalibration,
    manifest: Manifest,
    models: Mapping[str, Predict],
    site: Site,
    sensor: SensorData,
) -> tuple[Calibration, StoredCalibration]:
    """Fit to the stored exposures, or else to the marked ones, which are then stored.

    Raises:
        InputError: Neither can calibrate the model.
    """
    from vedette_edge.apps.gas.calibration.calibrator import Calibrator  # defers the numba import

    circuit = select_circuit(manifest, read_settings(site.options, GasOptions, "[gas]"))
    calibrator = Calibrator(manifest, models, circuit)
    reason = (
        "The exposures of this unit's calibration are not stored, and fewer than "
        f"{MIN_MARKED_EXPOSURES} are marked: run `edge-ctl calibrate` again, or mark exposures "
        "with `edge-ctl label`."
    )
    if recordings := decode_exposures(stored):
        try:
            return calibrator.fit(recordings).calibration, stored
        except InputError as error:
            reason = f"The stored exposures do not suit it. {error}"
    if recordings := load_marked_recordings(sensor, tuple(manifest.targets), None):
        fit = calibrator.fit(recordings)
        if fit.exposure_count >= MIN_MARKED_EXPOSURES:
            exposures = stored.exposures or encode_exposures(recordings, manifest)
            return fit.calibration, msgspec.structs.replace(stored, exposures=exposures)
    raise InputError(reason)
