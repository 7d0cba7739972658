"""Produce the `clutter` event, the output files and the alarm of each sweep."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from vedette_edge.application import Analyser, Predict, Site
from vedette_edge.apps.radar import gates
from vedette_edge.apps.radar.alarms import ClutterMonitor
from vedette_edge.apps.radar.blocks import compute_block_mask
from vedette_edge.apps.radar.ocr.captions import read_captions
from vedette_edge.apps.radar.options import Options
from vedette_edge.apps.radar.outputs import OutputWriter
from vedette_edge.apps.radar.regions import find_regions
from vedette_edge.events import EventKind, Finding, create_fault_finding, create_recovery_finding
from vedette_edge.manifest import Manifest
from vedette_edge.rules import AlarmRule, Observation
from vedette_hw.errors import InputError
from vedette_hw.radar.sweep import MASK_ARRAY, Mask, Sweep
from vedette_hw.signal import Chunk, Fault, Recovery, SignalSpec
from vedette_hw.util.config import read_settings
from vedette_hw.util.latch import Latch

DIGITS_MODEL = "digits"
BLOCKS_KEY = "blocks"  # in the manifest's settings, for `--arch regions`
PRINTED_MAX_ELEVATION_DEG = 5.0  # the default for pictures; data files have no default limit


class RadarAnalyser(Analyser):
    def __init__(
        self, manifest: Manifest, models: Mapping[str, Predict], _spec: SignalSpec, site: Site
    ) -> None:
        self._manifest, self._models = manifest, models
        self._options = read_settings(site.options, Options, "[radar]")
        self._outputs = OutputWriter(self._options, manifest.title)
        self._monitor = ClutterMonitor(self._options, site.memory)
        self._output_fault_latch = Latch()

    def get_rules(self) -> list[AlarmRule]:
        return self._monitor.get_rules()

    def push(self, chunk: Chunk) -> list[Finding | Observation]:
        if not chunk.records:
            raise InputError("The radar model takes whole sweeps: give radar files or pictures.")
        sweep = Sweep.from_chunk(chunk)
        if sweep.elevation_text is not None or sweep.range_text is not None:
            sweep = read_captions(sweep, self._models[DIGITS_MODEL])
        elevation_reason = self._get_elevation_reason(sweep)
        reason = sweep.unusable or elevation_reason
        mask = np.zeros(sweep.dbz.shape, bool) if reason else self._find_clutter(sweep)
        fields = _build_event_fields(sweep, None if reason else mask, self._options.min_dbz)
        paths, errors = self._outputs.write_outputs(sweep, mask)
        finding = Finding(
            EventKind.CLUTTER,
            sweep.time_s,
            {**fields, "reason": reason, **paths},
            attachments={} if reason else {MASK_ARRAY: mask},
        )
        return [
            finding,
            *self._monitor.evaluate_sweep(sweep, mask, finding.fields, bool(elevation_reason)),
            *self._report_output_errors(sweep.time_s, errors, any(paths.values())),
        ]

    def finish(self) -> list[Finding]:
        return []

    def _get_elevation_reason(self, sweep: Sweep) -> str | None:
        limit_deg, elevation_deg = self._options.max_elevation_deg, sweep.elevation_deg
        if limit_deg is None and sweep.elevation_text is not None:
            limit_deg = PRINTED_MAX_ELEVATION_DEG
        if limit_deg is None or elevation_deg is None or round(elevation_deg, 2) <= limit_deg:
            return None
        return f"This sweep is above {limit_deg:g} degrees."

    def _find_clutter(self, sweep: Sweep) -> Mask:
        if blocks := self._manifest.settings.get(BLOCKS_KEY):
            return compute_block_mask(sweep, blocks, self._options.grid)
        threshold = self._options.threshold or self._manifest.thresholds["clutter"]
        predict = self._models[gates.MODEL_NAME]
        return gates.compute_clutter_mask(sweep, predict, threshold, self._options.min_dbz)

    def _report_output_errors(
        self, time_s: float, errors: list[str], has_written: bool
    ) -> list[Finding]:
        if errors:
            fault = Fault(time_s, "output", " ".join(dict.fromkeys(errors)), is_lasting=True)
            return [create_fault_finding(fault)] if self._output_fault_latch.activate() else []
        if has_written and self._output_fault_latch.clear():
            recovery = Recovery(time_s, "output", "Output files can be written again.")
            return [create_recovery_finding(recovery)]
        return []


def _build_event_fields(sweep: Sweep, mask: Mask | None, min_dbz: float) -> dict[str, Any]:
    regions = None if mask is None else find_regions(sweep, mask)
    return {
        "area_km2": regions and regions.area_km2,
        "region_count": regions and regions.count,
        "elevation_deg": None if sweep.elevation_deg is None else round(sweep.elevation_deg, 2),
        "radar": sweep.radar,
        "sweep": sweep.number,
        "gate_m": round(sweep.gate_m, 2),
        "quantity": sweep.quantity,
        "already_filtered": sweep.is_filtered,
        "skipped": mask is None,
        "echo_gates": None if mask is None else np.count_nonzero(sweep.dbz >= min_dbz),
        "clutter_gates": None if mask is None else np.count_nonzero(mask),
        "regions": regions.largest if regions else [],
    }
