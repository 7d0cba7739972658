"""Train a radar bundle on a user's files, or the built-in one on the open radars."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from vedette_converters.package import Draft
from vedette_converters.quantization.tolerance import QuantizationTolerance
from vedette_converters.radar.dataset import LabelledSweep, list_data_files, read_labelled_sweeps
from vedette_converters.radar.split import split_sweeps
from vedette_converters.request import Request
from vedette_edge.apps.radar import gates
from vedette_edge.apps.radar.analyser import BLOCKS_KEY, DIGITS_MODEL
from vedette_edge.bundle import Bundle, load_bundle
from vedette_edge.manifest import ExpectedInput, Manifest
from vedette_hw.errors import InputError
from vedette_hw.radar.sweep import SPEC
from vedette_hw.sim.radar import simulate_scans
from vedette_training.radar.blocks import add_rain_only_sweeps, fit_block_thresholds
from vedette_training.radar.evaluate import score_bundle
from vedette_training.radar.gate_model import train_gate_model
from vedette_training.radar.report import build_score_section, build_threshold_section
from vedette_training.trainer import Recipe, Trained

ARCHITECTURES = ("gates", "regions")
MAX_GATES = 100_000_000  # in all sweeps together; training then takes about 3 GB
OPEN_RADARS = {
    "aucap": "Bureau of Meteorology, Captains Flat (wradlib-data, MIT)",
    "auter": "Bureau of Meteorology, Terrey Hills (openradar/erad2022, Apache-2.0)",
    "cawww": "Environment and Climate Change Canada, Spirit River (drqc_article, LGPL-3+)",
    "chlem": "MeteoSwiss, Lema (openradar/erad2022, Apache-2.0)",
    "debox": "University of Bonn, BoXPol (wradlib-data, MIT; openradar/erad2022, Apache-2.0)",
    "depro": "Deutscher Wetterdienst, Prötzel (baltrad/OdimH5, LGPL-3+)",
    "itgat": "ARPAE, Gattatico (ARPA-SIMC/elaboradar, GPL-2)",
    "sehem": "SMHI, Hemse (baltrad/rave, LGPL-3+)",
}
RAIN_ONLY = ("auter", "debox")  # their filters often remove rain, so their clutter is not used

log = logging.getLogger(__name__)


def train_bundle(request: Request, recipe: Recipe) -> Draft:
    if request.targets:
        raise InputError("A radar model has no --target: its labels come from the filtered field.")
    files = list_data_files(request.data)
    training, validation, split_description = split_sweeps(_read_examples(files))
    credits = (f"Radar files: {len(files)}",)
    draft = _add_builtin_digit_model(_fit_draft(training, recipe, request.tolerance, credits))
    scores = score_bundle(Bundle(draft.manifest, draft.flatbuffers), validation)
    recall_text = _format_fraction(scores["recall"], scores["clutter_gates"])
    flagged_text = _format_fraction(scores["kept_flagged"], scores["kept_gates"])
    log.info(
        "Held back (%s): clutter found in %s, kept echo flagged in %s.",
        split_description,
        recall_text,
        flagged_text,
    )
    all_scores = {**draft.manifest.scores, "held_back": scores}
    manifest = msgspec.structs.replace(draft.manifest, scores=all_scores)
    sections = [build_score_section(scores, split_description)]
    if manifest.thresholds:
        sections.append(build_threshold_section(manifest))
    return Trained(manifest, draft.flatbuffers, draft.excerpts, sections)


def train_builtin(data: Path, recipe: Recipe) -> Draft:
    draft = train_on_open_radars(data, recipe, tuple(OPEN_RADARS))
    from vedette_training.radar import ocr

    model = ocr.train_digits(data / "radar" / "mnist" / "mnist_5k.csv.gz", recipe.seed)
    return add_digit_model(
        draft, model.flatbuffer, model.to_scores(), ocr.CREDIT, ocr.render_sample_text()
    )


def train_on_open_radars(data: Path, recipe: Recipe, radars: Sequence[str]) -> Draft:
    sets = {
        name: list(read_labelled_sweeps(list_data_files([data / "radar" / name])))
        for name in radars
    }
    rain_only = [example for name in RAIN_ONLY for example in sets.get(name, ())]
    examples = [example for sweeps in sets.values() for example in sweeps]
    credits = tuple(OPEN_RADARS[name] for name in radars)
    return _fit_draft(examples, recipe, QuantizationTolerance(), credits, rain_only)


def _fit_draft(
    examples: Sequence[LabelledSweep],
    recipe: Recipe,
    tolerance: QuantizationTolerance,
    credits: tuple[str, ...],
    rain_only: Sequence[LabelledSweep] = (),
) -> Draft:
    """Return a draft without the digit model and the known answers."""
    manifest = partial(Manifest, application="radar", input=ExpectedInput.from_spec(SPEC))
    if recipe.architecture == "regions":
        blocks = fit_block_thresholds(add_rain_only_sweeps(examples))
        return Draft(manifest(settings={BLOCKS_KEY: blocks}, trained_on=credits), {}, [])
    model = train_gate_model(examples, recipe, tolerance, rain_only)
    gate_manifest = manifest(
        thresholds={"clutter": model.threshold},
        trained_on=(*credits, "Simulated rain and ground"),
        scores=model.scores,
    )
    return Draft(gate_manifest, {gates.MODEL_NAME: model.flatbuffer}, [])


def add_digit_model(
    draft: Draft, flatbuffer: bytes, scores: dict[str, Any], credit: str, text: NDArray[np.uint8]
) -> Draft:
    """Add the digit model, and a simulated sweep that exercises every model as a known answer."""
    sweep, _ = next(simulate_scans(0))
    coarse = replace(sweep, dbz=sweep.dbz[::10, :48].copy(), azimuths_deg=sweep.azimuths_deg[::10])
    excerpt = replace(coarse, time_s=0.0, elevation_deg=None, elevation_text=text)
    manifest = msgspec.structs.replace(
        draft.manifest,
        trained_on=(*draft.manifest.trained_on, credit),
        scores={**draft.manifest.scores, DIGITS_MODEL: scores},
    )
    return Draft(manifest, {**draft.flatbuffers, DIGITS_MODEL: flatbuffer}, [excerpt.to_chunk()])


def _add_builtin_digit_model(draft: Draft) -> Draft:
    bundle = load_bundle("radar")
    text = bundle.known_answers[0].records[0].arrays["elevation_text"]
    scores, credit = bundle.manifest.scores[DIGITS_MODEL], bundle.manifest.trained_on[-1]
    return add_digit_model(draft, bundle.flatbuffers[DIGITS_MODEL], scores, credit, text)


def _read_examples(files: Sequence[Path]) -> list[LabelledSweep]:
    examples, gate_count = [], 0
    for example in read_labelled_sweeps(files):
        examples.append(example)
        gate_count += example.filtered.size
        if gate_count > MAX_GATES:
            raise InputError(
                f"The first {len(examples)} sweeps already hold over {MAX_GATES:,} gates: "
                "give fewer files, some from wet days and some from dry."
            )
    return examples


def _format_fraction(fraction: float | None, count: int) -> str:
    return f"{fraction or 0:.1%} of {count:,} gates"
