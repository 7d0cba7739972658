"""Report sections: the validation scores, and the comparison with the Gabella filter."""

from typing import Any

from vedette_edge.manifest import Manifest
from vedette_training.radar.threshold import ERROR_NAMES
from vedette_training.report import Section, Table


def build_score_section(scores: dict[str, Any], description: str) -> Section:
    keys = ("clutter_gates", "recall", "kept_gates", "kept_flagged", "precision")
    header = ("Radar", "Clutter gates", "Recall", "Kept gates", "Fraction flagged", "Precision")
    rows = [[name, *(row[key] for key in keys)] for name, row in scores["radars"].items()]
    note = (
        f"Held back: {description}. Clutter is what the radar's own filter removed, "
        "at 20 dBZ or more. "
        "What it kept is rain only where it rained; on a dry day it is the clutter that it missed."
    )
    return Section("Clutter found and rain flagged", [note, Table("In int8", header, rows)])


def build_threshold_section(manifest: Manifest) -> Section:
    comparison = manifest.scores["held_out_scenes"]
    names = {"model": "This model, in int8", "gabella": "Gabella filter, tuned"}
    rows = [[name, *map(comparison[key].get, ERROR_NAMES.values())] for key, name in names.items()]
    note = (
        f"A gate is marked from a score of {manifest.thresholds['clutter']:g}. The aim is to miss "
        "at most half as much clutter as the Gabella filter, and to flag no more rain. This "
        "threshold does best by both, on scenes mixed from rays whose labels were not trained on."
    )
    header = ("Method", *(name.replace("_", " ").capitalize() for name in ERROR_NAMES.values()))
    return Section("The threshold", [note, Table("Error rates, on held-out scenes", header, rows)])
