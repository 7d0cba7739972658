"""Run one bundle on one signal: samples in, events out."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from vedette_edge.alarms.engine import AlarmEngine
from vedette_edge.application import Site
from vedette_edge.bundle import Bundle, load_bundle
from vedette_edge.events import Event, EventFactory, Finding, to_valid_unicode
from vedette_edge.health import RuleHealth
from vedette_edge.rules import AlarmRule
from vedette_hw.errors import InputError
from vedette_hw.signal import Chunk, Record, SignalSpec, counted_chunk, make_channel_names

BLOCK_ROWS = 32768  # keeps the temporary copies of a long array in the CPU cache


class Pipeline:
    """An analyser and its models, bound to one source.

    Attributes:
        engine: The alarm engine that receives the analyser's results. A box replaces it with the
            sensor's own, which outlives the pipeline.
        annotated_chunk: After `push_chunk` with shots or sweeps, a copy of that chunk whose records
            also hold the arrays in `Finding.attachments`.

    Raises:
        MismatchError: The channels, unit or rate in `spec` do not fit the bundle.
    """

    def __init__(
        self,
        bundle: Bundle,
        spec: SignalSpec,
        origin: EventFactory | None = None,
        site: Site | None = None,
        start_s: float = 0.0,
    ) -> None:
        self.bundle = bundle
        self.spec = spec
        self.annotated_chunk: Chunk | None = None
        self._columns, self._model_spec = bundle.manifest.select(spec)
        self._uses_all_columns = self._columns == list(range(len(spec.channels)))
        self._analyser = bundle.application.start(
            bundle.manifest, bundle.create_models(), self._model_spec, site or Site()
        )
        self._event_factory = origin or EventFactory()
        self._start_s = start_s
        self._pushed_rows = 0
        self.engine = AlarmEngine(time_s=start_s)
        self.engine.start_analyser(self.get_rules())

    @classmethod
    def open(
        cls,
        model: str | Path,
        rate_hz: float,
        *,
        channels: Sequence[str] | None = None,
        unit: str | None = None,
        positions_m: Sequence[tuple[float, float]] | None = None,
        options: Mapping[str, Any] | None = None,
        start_s: float = 0.0,
    ) -> Pipeline:
        """Load a bundle file or a built-in bundle, for use with `push`.

        Args:
            model: A bundle's path, or an application's name.
            rate_hz: The sample rate.
            channels: The column names; by default the model's channels.
            unit: The unit of the samples, if known.
            positions_m: The (east, north) position of each channel, for an array.
            options: The application's table in a config.
            start_s: POSIX time of the first sample.

        Raises:
            InputError: The model and the signal can never meet one of the rules in `options`.
        """
        bundle = load_bundle(model)
        positions = None
        if positions_m is not None:
            positions = tuple((float(east), float(north)) for east, north in positions_m)
        default_names = make_channel_names(len(positions) if positions else 1)
        names = channels or bundle.manifest.input.channels or default_names
        if positions and len(positions) != len(names):
            raise InputError(
                f"There are {len(positions)} positions for {len(names)} channels: "
                "give one for each channel."
            )
        spec = SignalSpec(tuple(names), rate_hz, unit, positions_m=positions)
        pipeline = cls(bundle, spec, site=Site(options or {}), start_s=start_s)
        pipeline.check_rules()
        return pipeline

    def get_rules(self) -> Sequence[AlarmRule]:
        """Return the rules that the analyser declares, including unsatisfiable ones."""
        return self._analyser.get_rules()

    def check_rules(self) -> None:
        """Raise `InputError` if a rule can never be met."""
        if reasons := list_unsatisfiable_reasons(self.get_rules()):
            raise InputError(" ".join(reasons))

    def get_rule_health(self) -> dict[str, RuleHealth]:
        """Return the present state of each rule, and of `SENSOR_RULE`."""
        return self.engine.get_rule_health()

    def push(self, samples: ArrayLike) -> list[Event]:
        """Process the next samples, of shape (rows, channels), or (rows,) for one channel."""
        rows = np.asarray(samples)
        if rows.ndim == 1:
            rows = rows[:, np.newaxis]
        if rows.shape[1:] != (len(self.spec.channels),):
            raise InputError(
                f"The samples have shape {np.shape(samples)}: "
                f"give (rows, {len(self.spec.channels)}), a column for each channel."
            )
        events = []
        for start in range(0, len(rows), BLOCK_ROWS):
            block = rows[start : start + BLOCK_ROWS].astype(np.float64)
            block[np.isinf(block)] = np.nan
            chunk = counted_chunk(self.spec, block, self._start_s, self._pushed_rows)
            self._pushed_rows += len(block)
            events += self.push_chunk(chunk)
        return events

    def push_chunk(self, chunk: Chunk) -> list[Event]:
        """Process the next samples, which carry their own timestamps."""
        if not len(chunk):
            return []
        if chunk.records:
            return self._push_records(chunk)
        if self._event_factory.first_sample_s is None:
            self._event_factory.first_sample_s = float(chunk.times_s[0])
        samples = (
            chunk.samples.copy() if self._uses_all_columns else chunk.samples.take(self._columns, 1)
        )
        selected = Chunk(self._model_spec, samples, chunk.times_s)
        results = self._analyser.push(selected)
        if not self._uses_all_columns:  # the analyser may have modified its copy
            chunk = Chunk(self._model_spec, chunk.samples.take(self._columns, 1), chunk.times_s)
        self.engine.process_chunk(chunk, results)
        return self._create_events(self.engine.drain_findings())

    def finish(self) -> list[Event]:
        """Close open events, at a gap or the end. No window spans this call."""
        self.engine.process_final_results(self._analyser.finish())
        return self._create_events(self.engine.drain_findings())

    def ongoing(self) -> list[Event]:
        """Return the open events, with the IDs that they will be closed with."""
        return self._create_events(self._analyser.ongoing())

    def _push_records(self, chunk: Chunk) -> list[Event]:
        events: list[Event] = []
        annotated: list[Record] = []
        for row, record in enumerate(chunk.records):
            single = chunk[row : row + 1]
            self.engine.process_chunk(single, self._analyser.push(single))
            findings = self.engine.drain_findings()
            arrays = dict(record.arrays)
            for finding, event in zip(findings, self._create_events(findings), strict=True):
                arrays |= finding.attachments
                event.pop("offset_s", None)
                if record.path:
                    event.setdefault("input", to_valid_unicode(record.path))
                events.append(event)
            annotated.append(replace(record, arrays=arrays))
        self.annotated_chunk = replace(chunk, records=tuple(annotated))
        return events

    def _create_events(self, findings: Iterable[Finding]) -> list[Event]:
        title = self.bundle.title
        return [self._event_factory.create_event(finding, title) for finding in findings]


def list_unsatisfiable_reasons(rules: Iterable[AlarmRule]) -> list[str]:
    """Return a sentence for each rule that can never be met, which names the rule."""
    return [
        reason if rule.name in reason else f"The rule {rule.name!r} can never be met. {reason}"
        for rule in rules
        if (reason := rule.unsatisfiable_reason)
    ]
