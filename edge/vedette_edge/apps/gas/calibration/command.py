"""`edge-ctl calibrate`."""

import argparse
import hashlib
import logging
import time
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec

from vedette_edge.apps.gas.calibration.exposures import decode_exposures, encode_exposures
from vedette_edge.apps.gas.calibration.marks import load_marked_recordings
from vedette_edge.apps.gas.calibration.storage import StoredCalibration, decode_stored_calibration
from vedette_edge.apps.gas.options import GasOptions
from vedette_edge.apps.gas.preprocessing.conditioning import select_circuit
from vedette_edge.apps.gas.recordings import (
    Recording,
    attach_model_classes,
    list_class_names,
    load_recordings,
)
from vedette_edge.apps.gas.settings import KNOWN_ANSWER_WINDOWS, Calibration, GasSettings
from vedette_edge.bundle import Bundle, load_bundle, open_bundle, pack_bundle
from vedette_edge.cli.ctl.api import BoxConfig, DataDir, SensorData, parse_time
from vedette_edge.events import format_iso_time
from vedette_edge.manifest import Manifest
from vedette_hw.errors import InputError
from vedette_hw.signal import normalize_channel_name
from vedette_hw.source import SourceOptions
from vedette_hw.util.cli import format_tree, parse_positive_number
from vedette_hw.util.config import read_settings
from vedette_hw.util.files import write_durably

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files",
        nargs="*",
        type=Path,
        metavar="DATA",
        help="labelled recordings or directories (default: the exposures marked on this box, "
        "or else those of its last calibration)",
    )
    parser.add_argument("--model", metavar="BUNDLE", help="default: the installed one")
    parser.add_argument(
        "--rate", type=parse_positive_number, metavar="HZ", help="if DATA has no times"
    )
    parser.add_argument(
        "--since", type=parse_time, metavar="TIME", help="default: two days before the newest mark"
    )
    parser.add_argument("--sensor", metavar="NAME")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument(
        "--out", type=Path, metavar="BUNDLE", help="write a bundle, and do not change the box"
    )
    mode.add_argument("--pick", type=int, metavar="N", help="only list N rows of DATA to label")
    mode.add_argument("--reset", action="store_true", help="drop the calibration and the baseline")
    mode.add_argument("--reset-baseline", action="store_true", help="drop only the baseline")


def run(arguments: argparse.Namespace, config: BoxConfig, data: DataDir) -> None:
    sensor = SensorData(arguments.sensor, config, data)
    if arguments.reset or arguments.reset_baseline:
        result = _reset_baseline(sensor, drops_calibration=arguments.reset)
    else:
        result = _run_calibration(arguments, sensor, data.root)
    print(
        msgspec.json.encode(result).decode() if arguments.json else "\n".join(format_tree(result))
    )


def _reset_baseline(sensor: SensorData, *, drops_calibration: bool) -> dict[str, Any]:
    sensor.require_data_directory()
    with sensor.lock_calibration():
        result = {"version": _get_next_version(sensor)}
        retained = {} if drops_calibration else sensor.load_calibration() or {}
        sensor.save_calibration(retained | result)
    log.info("Reset the baseline%s.", " and the calibration" * drops_calibration)
    return result


def _run_calibration(
    arguments: argparse.Namespace, sensor: SensorData, data_directory: Path
) -> dict[str, Any]:
    # Deferred: these import numba, and every `edge-ctl` command imports this module.
    from vedette_edge.apps.gas.calibration.calibrator import Calibrator
    from vedette_edge.apps.gas.calibration.sample_selection import select_rows_to_label

    bundle = load_bundle(arguments.model) if arguments.model else sensor.load_bundle()
    manifest = bundle.manifest
    if manifest.application != "gas":
        raise InputError(
            f"{manifest.title} is a model for {manifest.application}: only gas models can be "
            "calibrated."
        )
    options = read_settings(sensor.config.options.get("gas", {}), GasOptions, "[gas]")
    calibrator = Calibrator(manifest, bundle.create_models(), select_circuit(manifest, options))
    source = SourceOptions(
        rate_hz=arguments.rate, independent_rows=calibrator.settings.independent_rows
    )
    recordings = load_recordings(arguments.files, source)
    if arguments.pick is not None:
        return {"picks": select_rows_to_label(calibrator, recordings, arguments.pick)}
    recordings = attach_model_classes(recordings, manifest)
    if not recordings:
        sensor.require_data_directory()
        recordings = load_marked_recordings(sensor, tuple(manifest.targets), arguments.since)
        if not recordings and arguments.since is None:
            recordings = decode_exposures(decode_stored_calibration(sensor.load_calibration()))
    _warn_of_new_classes(recordings, manifest)
    fit = calibrator.fit(recordings)
    scores = {
        "exposures": fit.exposure_count,
        "before": fit.scores_before,
        "after": fit.scores_after,
        "kept": [name for name, is_kept in fit.is_kept.items() if is_kept],
        "not_kept": [name for name, is_kept in fit.is_kept.items() if not is_kept],
    }
    if not all(fit.is_kept.values()):
        log.warning(
            "Left uncalibrated, because cross-validation shows no clear improvement: %s. Either "
            "the model already fits this unit, or it needs more varied exposures.",
            ", ".join(name for name, is_kept in fit.is_kept.items() if not is_kept),
        )
    if arguments.out:
        calibrated = _write_calibrated_bundle(bundle, fit.calibration, recordings, arguments.out)
        return {"model": calibrated.manifest.title, **scores}
    exposures = encode_exposures(recordings, manifest)
    with sensor.lock_calibration():
        previous = decode_stored_calibration(sensor.load_calibration())
        stored = StoredCalibration(
            version=_get_next_version(sensor),
            time=format_iso_time(time.time()),
            model=manifest.title,
            calibration=fit.calibration,
            exposures=exposures,
            earlier=previous.list_superseded(fit.calibration),
        )
        sensor.save_calibration(msgspec.to_builtins(stored))
    log.info("Stored in %s: edge-run uses it with that --data-dir.", data_directory)
    return {"model": stored.model, "version": stored.version, **scores}


def _get_next_version(sensor: SensorData) -> int:
    # `--reset` is the remedy for invalid content, so it must not fail on it.
    version = (sensor.load_calibration() or {}).get("version")
    return version + 1 if isinstance(version, int) else 1


def _warn_of_new_classes(recordings: Sequence[Recording], manifest: Manifest) -> None:
    known = set(map(normalize_channel_name, manifest.labels))
    names = [
        name for name in list_class_names(recordings) if normalize_channel_name(name) not in known
    ]
    if known and names:
        log.warning("The model has no class %s: add it with edge-train.", ", ".join(names))


def _write_calibrated_bundle(
    bundle: Bundle, calibration: Calibration, recordings: Sequence[Recording], path: Path
) -> Bundle:
    if any(path.resolve() == Path(recording.name).resolve() for recording in recordings):
        raise InputError(f"--out would overwrite {path}: use another name.")
    digest = hashlib.sha256(msgspec.json.encode(calibration)).hexdigest()[:6]
    manifest = msgspec.structs.replace(
        bundle.manifest,
        version=f"{bundle.manifest.version.partition('+cal')[0]}+cal{digest}",
        settings={**bundle.manifest.settings, "calibration": msgspec.to_builtins(calibration)},
    )
    bundle, models = replace(bundle, manifest=manifest), bundle.create_models()
    windowing = manifest.settings_as(GasSettings).windowing
    row_count = windowing.first_rows + KNOWN_ANSWER_WINDOWS * windowing.hop_rows
    # The old known answers are from another unit, whose samples may now be out of range.
    answers = (
        bundle.compute_known_answer(chunk[start : start + row_count], models)
        for recording in recordings
        for chunk in recording.runs
        for start in range(0, len(chunk), row_count)
    )
    answers_with_scores = (answer for answer in answers if all(map(len, answer.scores.values())))
    packed = pack_bundle(replace(bundle, known_answers=tuple(islice(answers_with_scores, 1))))
    bundle = open_bundle(packed, str(path))
    write_durably(path, packed)
    return bundle
