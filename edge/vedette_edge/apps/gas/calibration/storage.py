"""The content of a sensor's `calibration.json`.

It holds a calibration for each model that the sensor may run, found by the model's fingerprint. A
switch or a rollback therefore changes only the model slot, and cannot separate the two.
"""

import hashlib
from collections.abc import Mapping
from typing import Any

import msgspec

from vedette_edge.apps.gas.settings import Calibration
from vedette_edge.manifest import Manifest

MAX_OTHER_CALIBRATIONS = 8


class StoredCalibration(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    version: int = 0  # incremented by every `edge-ctl calibrate`, which resets the baseline
    time: str | None = None
    model: str | None = None
    calibration: Calibration | None = None
    exposures: str | None = None  # those of `calibration`, from `encode_exposures`
    # For other models, newest first: from the same exposures, and from earlier ones.
    transferred: tuple[Calibration, ...] = ()
    earlier: tuple[Calibration, ...] = ()

    def list_current(self) -> tuple[Calibration, ...]:
        return (self.calibration, *self.transferred) if self.calibration else self.transferred

    def find_calibration(self, manifest: Manifest) -> Calibration | None:
        fingerprint, entries = compute_fingerprint(manifest), (*self.list_current(), *self.earlier)
        return next((entry for entry in entries if entry.fingerprint == fingerprint), None)

    def list_superseded(self, calibration: Calibration) -> tuple[Calibration, ...]:
        """Return what becomes `earlier` when `calibration` is fitted to new exposures."""
        entries = {calibration.fingerprint: calibration}
        for entry in (*self.list_current(), *self.earlier):
            entries.setdefault(entry.fingerprint, entry)
        return tuple(entries.values())[1 : 1 + MAX_OTHER_CALIBRATIONS]


def compute_fingerprint(manifest: Manifest) -> str:
    """Identify a model's stages and weights, independent of its name, version and calibration."""
    settings = {key: value for key, value in manifest.settings.items() if key != "calibration"}
    parts = [settings, manifest.labels, list(manifest.targets), manifest.scores]
    return hashlib.sha256(msgspec.json.encode(parts, order="sorted")).hexdigest()[:16]


def decode_stored_calibration(content: Mapping[str, Any] | None) -> StoredCalibration:
    """Invalid content counts as no calibration, as it does for the analyser."""
    try:
        return msgspec.convert(content or {}, StoredCalibration)
    except msgspec.ValidationError:
        return StoredCalibration()


def parse_stored_calibration(
    content: Mapping[str, Any] | None, manifest: Manifest
) -> tuple[StoredCalibration, str | None]:
    """Return the calibration that applies to `manifest`, and the reason if one is rejected."""
    remedy = "run `edge-ctl calibrate` again, or with --reset."
    try:
        stored = msgspec.convert(content or {}, StoredCalibration)
    except msgspec.ValidationError as error:
        reason = f"The calibration cannot be read ({error}), and is not used: {remedy}"
        return StoredCalibration(), reason
    if (calibration := stored.find_calibration(manifest)) or stored.calibration is None:
        return StoredCalibration(version=stored.version, calibration=calibration), None
    reason = f"The calibration is for {stored.model}, and is not used with this model: {remedy}"
    return StoredCalibration(version=stored.version), reason
