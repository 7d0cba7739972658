"""The alarm engine of one sensor. It outlives the sensor's pipelines."""

import math
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import replace

from vedette_edge.alarms.coverage import WINDOW_S
from vedette_edge.alarms.faults import NOT_MONITORING, FaultKey, FaultRegistry
from vedette_edge.alarms.input_check import InputCheck
from vedette_edge.alarms.rule_tracker import RuleTracker
from vedette_edge.alarms.state import EngineState, FaultOrigin, StoredRule
from vedette_edge.alarms.undeclared import UndeclaredAlarms, get_rule_name
from vedette_edge.events import EventKind, Finding, create_fault_finding, create_recovery_finding
from vedette_edge.health import RuleHealth
from vedette_edge.rules import SENSOR_RULE, AlarmRule, Observation, RuleState
from vedette_hw.signal import Chunk, Fault, Recovery

RULE_FAULT = "rule"
CONFIRMATION_S = 60.0  # of valid signal, in which a new analyser must repeat a lasting fault
FIRST_RESULT_S = 30.0  # the warm-up that is assumed until an analyser's first observation
MAX_STEP_PERIODS = 10  # a longer step between contiguous chunks is a correction of the clock
SENSOR_DESCRIPTION = "The sensor gives valid data"
_TOLERANCE_S = 1e-4  # for the rounding of POSIX times
_STATUS_KINDS = frozenset({EventKind.FAULT, EventKind.RECOVERY})


class AlarmEngine:
    """Latches alarms, tracks lasting faults, and reports rules that have no data.

    Its monotonic clock follows the signal, and `advance_idle` while there is none. Shots, sweeps
    and independent rows have no signal time. Findings are collected for `drain_findings`.

    Attributes:
        revision: Increases whenever `export_state` has a change that must be saved at once.
    """

    def __init__(self, state: EngineState | None = None, time_s: float = 0.0) -> None:
        state = state or EngineState()
        self.revision = 0
        self.faults = FaultRegistry(state.faults)
        self._schedule_expiry_at(CONFIRMATION_S, self.faults.active)
        self._clock_s, self._offset_s = 0.0, time_s  # POSIX time is their sum
        self._signal_s: float | None = None  # the time of the last sample or gap end
        self._idle_s = 0.0  # counted by `advance_idle` since `_signal_s`
        self._has_host_clock = self._is_contiguous = False
        self._is_timed = True
        sensor = state.rules.get(SENSOR_RULE, StoredRule(""))
        stored_rules = {SENSOR_RULE: sensor, **state.rules}
        self._rules = {
            name: RuleTracker(name, stored, 0.0, time_s) for name, stored in stored_rules.items()
        }
        self._sensor = self._rules[SENSOR_RULE]
        self._sensor.description = SENSOR_DESCRIPTION
        self._declared: Sequence[AlarmRule] = ()
        self._undeclared = UndeclaredAlarms(state.undeclared_alarms)
        self._input_check: InputCheck | None = None
        self._needs_input_check = True
        self._pending_rules: tuple[Sequence[AlarmRule], bool] | None = None
        self._findings: list[Finding] = []
        self._analyser_recoveries: dict[FaultKey, Recovery] = {}  # the last one of each fault
        self._reported_keys: set[FaultKey] = set()  # by `report_fault`, in this run
        self._deadline_s = 0.0
        self._published_at_s = 0.0  # of the last `not_monitoring` fault
        self._monitored_s = 0.0  # the time before `_counted_until_s` in which all rules had data
        self._counted_until_s = 0.0
        self._observe_all("No sample has arrived yet.", is_warm_up=True)
        self._publish_due_alarms()

    @property
    def time_s(self) -> float:
        return self._clock_s + self._offset_s

    def start_analyser(self, rules: Sequence[AlarmRule], *, keeps_alarms: bool = True) -> None:
        """Expect a new analyser's results from the next chunk on.

        Args:
            rules: The analyser's rules.
            keeps_alarms: A latched rule that is not in `rules` remains, without data. Otherwise it
                is removed with a fault, because the user has removed it from the config.
        """
        self._pending_rules = rules, keeps_alarms
        self._input_check, self._needs_input_check = None, True
        self._is_contiguous = False

    def process_chunk(self, chunk: Chunk, results: Iterable[Finding | Observation]) -> None:
        """Process the `results` that the analyser returned for `chunk`."""
        self._move_to_chunk(chunk)
        self._apply_pending_rules()
        if not self._is_contiguous:
            self._is_contiguous = True
            self._observe_all("The analysis is starting.", is_warm_up=True)
        checks: deque[Observation] = deque()
        if self._needs_input_check:
            self._input_check = self._input_check or InputCheck(
                chunk.spec.rate_hz, rejects_constant=not self._declared
            )
            checks.extend(self._input_check.push(chunk))
        if not self._is_timed:
            self._expire_undeclared_alarms(math.inf)
        self._process_results(results, checks, float(chunk.times_s[-1]))

    def skip_chunk(self, chunk: Chunk, reason: str) -> None:
        """Account for a chunk that was not analysed."""
        self._move_to_chunk(chunk)
        self.interrupt(reason)
        self._process_results((), deque(), float(chunk.times_s[-1]))

    def process_final_results(self, results: Iterable[Finding | Observation]) -> None:
        """Process what the analyser's `finish` returned. No rule has data after it."""
        self._process_results(results, deque(), None)
        self._clear_due_alarms(self._rules)  # the analyser has published all that it intends to
        if self._is_contiguous:
            self.interrupt("The signal has stopped.")

    def interrupt(self, reason: str) -> None:
        """No rule has data from now on, until the next chunk is analysed."""
        self._is_contiguous = False
        if self._input_check:
            self._input_check.finish()
        self._observe_all(reason)
        self._publish_due_alarms()

    def advance_gap(self, end_s: float) -> None:
        """Advance to the end of a gap in a time series."""
        if self._is_timed and self._signal_s is not None:
            self._move_to_signal(end_s, max(end_s - self._signal_s - self._idle_s, 0.0))

    def advance_idle(self, duration_s: float, time_s: float) -> None:
        """Count `duration_s` of the host's clock, up to `time_s`, that no signal accounts for."""
        self._has_host_clock = True
        self._idle_s += duration_s
        self._offset_s = time_s - duration_s - self._clock_s
        self._advance_clock(self._clock_s + duration_s)

    def resume_last_states(self) -> None:
        """The source is ready and idle, like an empty directory, so the last results still hold."""
        for name, rule in self._rules.items():
            observation = Observation(name, self.time_s, RuleState.OK)
            if alarm := rule.alarm:
                observation = replace(observation, state=RuleState.ALARM, reason=alarm.reason)
                observation = replace(
                    observation, level=alarm.level, value=alarm.value, unit=alarm.unit
                )
            if rule.is_evaluated:
                self._observe(observation, self._clock_s)
        self._advance_clock(self._clock_s)

    def adopt_warm_up(self, other: AlarmEngine, *, is_current: bool) -> None:
        """Continue with the analyser that `other` has followed through the recent signal.

        Its observations apply only if that signal `is_current`: no outage has followed it.
        """
        self.start_analyser(other.get_declared_rules())
        self._apply_pending_rules()
        self._input_check, self._needs_input_check = other._input_check, other._needs_input_check
        self._is_contiguous = other._is_contiguous and is_current
        if not self._is_contiguous:
            return
        for name, rule in other._rules.items():
            # Only the new model sees this alarm. The deduplicator handles the other two kinds.
            finding = (
                rule.last_alarm_finding if rule.alarm and not self._rules[name].alarm else None
            )
            if finding and not finding.is_level_change and finding.onset_s is None:
                self._findings.append(finding)
            was_latched = self._rules[name].alarm is not None
            self._observe(rule.observation, self._clock_s)
            self._rules[name].is_event_due = rule.is_event_due and not was_latched
        for key, recovery in other._analyser_recoveries.items():
            if key not in other.faults.active:
                self.report_recovery(replace(recovery, time_s=self.time_s))
        for key, fault in other.faults.active.items():
            if fault.origin == FaultOrigin.ANALYSER:
                is_new = key not in self.faults.active
                adopted = Fault(self.time_s, fault.what, fault.reason, fault.channel, True)
                self.faults.activate(adopted, fault.origin)
                self._findings += [create_fault_finding(adopted)] * is_new
        self.revision += 1
        self._advance_clock(self._clock_s)

    def report_fault(self, fault: Fault, *, expires: bool = False) -> bool:
        """Publish a fault of the core or the source.

        With `expires`, a lasting fault ends after `CONFIRMATION_S` of valid signal without another
        such call, and only the first call publishes it. Return True if it was published.
        """
        key = fault.what, fault.channel
        is_repeat = expires and key in self.faults.active and key in self._reported_keys
        if fault.is_lasting:
            self.faults.activate(fault)
            self.revision += not is_repeat
        if expires:
            self._reported_keys.add(key)
            self._schedule_expiry([key])
        if not is_repeat:
            self._findings.append(create_fault_finding(fault))
        return not is_repeat

    def report_recovery(self, recovery: Recovery) -> None:
        """Publish `recovery` if its fault is active."""
        if self.faults.clear(recovery):
            self.revision += 1
            self._findings.append(create_recovery_finding(recovery))

    def drain_findings(self) -> list[Finding]:
        findings, self._findings = self._findings, []
        return findings

    def get_declared_rules(self) -> Sequence[AlarmRule]:
        return self._pending_rules[0] if self._pending_rules else self._declared

    def get_rule_health(self) -> dict[str, RuleHealth]:
        healths = {name: rule.get_health() for name, rule in self._rules.items()}
        return self._undeclared.get_health(healths[SENSOR_RULE]) | healths

    def has_data(self) -> bool:
        """Return True if every rule has data."""
        return all(rule.coverage.has_data for rule in self._rules.values())

    def get_monitored_fraction(self) -> float | None:
        """Return the fraction of the time in which every rule had data, or None at the start."""
        open_s = self.has_data() * (self._clock_s - self._counted_until_s)
        return round((self._monitored_s + open_s) / self._clock_s, 4) if self._clock_s else None

    def export_state(self) -> EngineState:
        rules = {name: rule.export_state() for name, rule in self._rules.items()}
        return EngineState(rules, dict(self._undeclared.latched), [*self.faults.active.values()])

    def _move_to_chunk(self, chunk: Chunk) -> None:
        start_s = float(chunk.times_s[0])
        self._is_timed = not (chunk.records or chunk.spec.independent_rows)
        if not self._is_timed:
            if not self._has_host_clock:
                self._offset_s = start_s - self._clock_s
            return
        step_s = 0.0 if self._signal_s is None else start_s - self._signal_s - self._idle_s
        period_s = 1 / chunk.spec.rate_hz
        if self._is_contiguous and step_s > max(MAX_STEP_PERIODS * period_s, WINDOW_S):
            step_s = period_s
        self._move_to_signal(start_s, max(step_s, 0.0))

    def _move_to_signal(self, time_s: float, duration_s: float) -> None:
        offset_s = time_s - duration_s - self._clock_s
        if abs(offset_s - self._offset_s) > _TOLERANCE_S:  # rounding must not accumulate
            self._offset_s = offset_s
        self._signal_s, self._idle_s = time_s, 0.0
        self._advance_clock(time_s - self._offset_s)

    def _process_results(
        self,
        results: Iterable[Finding | Observation],
        checks: deque[Observation],
        end_s: float | None,
    ) -> None:
        """Merge `results` and `checks` by time, and advance to `end_s`, the last sample."""
        is_advancing = self._is_timed and end_s is not None
        end_clock_s = (
            end_s - self._offset_s if end_s is not None and is_advancing else self._clock_s
        )
        for result in results:
            time_s = (result.end_s if isinstance(result, Finding) else None) or result.time_s
            while checks and (checks[0].time_s <= time_s or not self._is_timed):
                self._apply_check(checks.popleft(), end_clock_s)
            clock_s = self._to_clock(time_s, end_clock_s)
            self._advance_clock(clock_s)
            if isinstance(result, Finding):
                self._process_finding(result)
                continue
            self._needs_input_check &= result.rule != SENSOR_RULE
            if result.rule not in self._rules:
                raise ValueError(f"get_rules() lacks the observed rule {result.rule!r}")
            self._observe(result, clock_s)
            self._advance_clock(clock_s)
            if result.alarm:
                self._findings.append(result.alarm)
                self._clear_due_alarms([result.rule])
        for check in checks:
            self._apply_check(check, end_clock_s)
        self._advance_clock(end_clock_s)
        if is_advancing:
            self._signal_s = end_s
        if self._is_timed and self._undeclared.latched:
            self._expire_undeclared_alarms(self._get_valid_signal_s())

    def _to_clock(self, time_s: float, end_clock_s: float) -> float:
        return min(float(time_s) - self._offset_s, end_clock_s) if self._is_timed else end_clock_s

    def _apply_check(self, check: Observation, end_clock_s: float) -> None:
        if self._needs_input_check:
            clock_s = self._to_clock(check.time_s, end_clock_s)
            self._advance_clock(clock_s)
            self._observe(check, clock_s)

    def _process_finding(self, finding: Finding) -> None:
        kind, fields = finding.kind, finding.fields
        if kind == EventKind.ALARM and (name := get_rule_name(finding)) in self._rules:
            self._clear_due_alarms([name])
        elif kind == EventKind.ALARM:
            self._undeclared.latch_alarm(finding, self.time_s, self._get_valid_signal_s())
            self.revision += 1
        elif kind in _STATUS_KINDS and (finding.is_lasting or kind == EventKind.RECOVERY):
            what, channel = str(fields.get("what")), fields.get("channel")
            reason = str(fields.get("reason"))
            if kind == EventKind.RECOVERY:
                recovery = Recovery(finding.time_s, what, reason, channel)
                self._analyser_recoveries[what, channel] = recovery
                is_change = self.faults.clear(recovery)
            else:
                fault = Fault(finding.time_s, what, reason, channel)
                is_change = self.faults.activate(fault, FaultOrigin.ANALYSER)
            if not is_change:
                return
            self.revision += 1
        self._findings.append(finding)

    def _publish_due_alarms(self) -> None:
        alarms = (rule.create_interrupted_alarm() for rule in self._rules.values())
        self._findings += filter(None, alarms)
        self._clear_due_alarms(self._rules)

    def _clear_due_alarms(self, names: Iterable[str]) -> None:
        for name in names:
            self.revision += self._rules[name].is_event_due
            self._rules[name].is_event_due = False

    def _observe(self, observation: Observation, clock_s: float) -> None:
        rule = self._rules[observation.rule]
        if not rule.is_evaluated and observation.state != RuleState.NO_DATA:
            return
        if rule.coverage.has_data == (observation.state == RuleState.NO_DATA):
            self._count_monitored_time(clock_s)
        previous_deadline_s, had_data = rule.coverage.deadline_s, rule.coverage.has_data
        self.revision += rule.apply_observation(observation, clock_s, clock_s + self._offset_s)
        if (previous_deadline_s, had_data) != (rule.coverage.deadline_s, rule.coverage.has_data):
            self._deadline_s = -math.inf

    def _observe_all(self, reason: str, *, is_warm_up: bool = False) -> None:
        for name, rule in self._rules.items():
            if rule.is_evaluated:
                observation = Observation(
                    name,
                    self.time_s,
                    RuleState.NO_DATA,
                    reason,
                    is_warm_up=is_warm_up,
                    warm_up_s=FIRST_RESULT_S if self._signal_s is not None else 0.0,
                )
                self._observe(observation, self._clock_s)

    def _count_monitored_time(self, clock_s: float) -> None:
        clock_s = max(clock_s, self._counted_until_s)
        self._monitored_s += self.has_data() * (clock_s - self._counted_until_s)
        self._counted_until_s = clock_s

    def _apply_pending_rules(self) -> None:
        if self._pending_rules is None:
            return
        (rules, keeps_alarms), self._pending_rules = self._pending_rules, None
        self._declared, self._deadline_s = rules, -math.inf
        self._count_monitored_time(self._clock_s)
        previous_state = self.export_state()
        for rule in rules:
            if rule.name not in self._rules:
                stored = StoredRule(rule.description)
                self._rules[rule.name] = RuleTracker(rule.name, stored, self._clock_s, self.time_s)
            self._rules[rule.name].description = rule.description
            self._undeclared.discard_alarm(rule.name)
        reasons = {SENSOR_RULE: None} | {rule.name: rule.unsatisfiable_reason for rule in rules}
        for name, tracker in list(self._rules.items()):
            if name in reasons:
                self._set_unsatisfiable(name, reasons[name])
            elif tracker.alarm and keeps_alarms:
                self._set_unsatisfiable(name, f"The running model has no rule {name!r}.")
            else:
                self._remove_rule(name)
        self._schedule_expiry(
            key for key, fault in self.faults.active.items() if fault.origin == FaultOrigin.ANALYSER
        )
        self._update_monitoring_fault([])
        self.revision += self.export_state() != previous_state

    def _set_unsatisfiable(self, name: str, reason: str | None) -> None:
        self._rules[name].is_evaluated = reason is None
        if reason is None:
            self.report_recovery(Recovery(self.time_s, RULE_FAULT, "The rule can be met.", name))
            return
        self._observe(Observation(name, self.time_s, RuleState.NO_DATA, reason), self._clock_s)
        fault = Fault(self.time_s, RULE_FAULT, reason, name, is_lasting=True)
        if self.faults.activate(fault):
            self._findings.append(create_fault_finding(fault))

    def _remove_rule(self, name: str) -> None:
        self.report_recovery(Recovery(self.time_s, RULE_FAULT, "The rule was removed.", name))
        if self._rules.pop(name).alarm:
            reason = f"The rule {name!r} was removed while in alarm, and is no longer monitored."
            self.report_fault(Fault(self.time_s, RULE_FAULT, reason, name))

    def _advance_clock(self, clock_s: float) -> None:
        """Advance to `clock_s` through all deadlines, which may lie in the past."""
        while self._deadline_s <= clock_s + _TOLERANCE_S:
            self._deadline_s = deadline_s = self._find_next_deadline()
            if deadline_s <= clock_s + _TOLERANCE_S:
                self._clock_s = max(self._clock_s, min(deadline_s, clock_s))
                self._handle_deadline(deadline_s)
        self._clock_s = max(self._clock_s, clock_s)

    def _find_next_deadline(self) -> float:
        deadline_s = min(rule.coverage.deadline_s for rule in self._rules.values())
        if self.faults.expiries_s and self._sensor.coverage.has_data:
            remaining_s = min(self.faults.expiries_s.values()) - self._get_valid_signal_s()
            return min(deadline_s, self._clock_s + remaining_s)
        return deadline_s

    def _handle_deadline(self, deadline_s: float) -> None:
        time_s, limit_s = deadline_s + self._offset_s, deadline_s + _TOLERANCE_S
        # A fault of the whole sensor covers each rule that had no data when it was published.
        covered_until_s = self._published_at_s if self._sensor.coverage.is_faulty else -math.inf
        due = [rule for rule in self._rules.values() if rule.coverage.deadline_s <= limit_s]
        for rule in due:
            rule.coverage.toggle_fault()
        failed = [
            rule
            for rule in due
            if rule.coverage.is_faulty and rule.coverage.outage_start_s > covered_until_s
        ]
        if failed:
            self._published_at_s = deadline_s
        self._update_monitoring_fault(failed, time_s)
        valid_signal_s = self._get_valid_signal_s() + 2 * _TOLERANCE_S
        self._findings += map(
            create_recovery_finding, self.faults.expire_faults(valid_signal_s, time_s)
        )
        self.revision += 1

    def _update_monitoring_fault(
        self, newly_failed: list[RuleTracker], time_s: float | None = None
    ) -> None:
        time_s = self.time_s if time_s is None else time_s
        failed = {name: rule for name, rule in self._rules.items() if rule.coverage.is_faulty}
        if not failed:
            self.report_recovery(Recovery(time_s, NOT_MONITORING, "Monitoring has resumed."))
            return
        fault = Fault(time_s, NOT_MONITORING, _describe_failure(failed), is_lasting=True)
        self.faults.activate(fault)
        if newly_failed:
            finding = create_fault_finding(fault)
            self._findings.append(replace(finding, fields={**finding.fields, "rules": [*failed]}))

    def _get_valid_signal_s(self) -> float:
        return self._sensor.coverage.get_monitored_s(self._clock_s)

    def _schedule_expiry(self, keys: Iterable[FaultKey]) -> None:
        self._schedule_expiry_at(self._get_valid_signal_s() + CONFIRMATION_S, keys)

    def _schedule_expiry_at(self, expiry_s: float, keys: Iterable[FaultKey]) -> None:
        self.faults.schedule_expiry((key for key in keys if key[0] != NOT_MONITORING), expiry_s)
        self._deadline_s = -math.inf

    def _expire_undeclared_alarms(self, monitored_s: float) -> None:
        alarm_count = len(self._undeclared.latched)
        self._undeclared.expire_alarms(monitored_s)
        self.revision += alarm_count != len(self._undeclared.latched)


def _describe_failure(failed: dict[str, RuleTracker]) -> str:
    name, rule = next(iter(failed.items()))
    subject = "The sensor is"
    if name != SENSOR_RULE:
        names = ", ".join(map(repr, failed))
        subject = f"The rules {names} are" if len(failed) > 1 else f"The rule {names} is"
    extent = " for half of the last 10 minutes" if rule.coverage.is_intermittent else ""
    verb = "not monitoring" if name == SENSOR_RULE else "not monitored"
    cause = "" if rule.coverage.has_data else rule.observation.reason or ""
    return f"{subject} {verb}{extent}. {cause}".rstrip()
