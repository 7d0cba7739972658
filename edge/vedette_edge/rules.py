"""The contract between applications and the alarm engine.

An analyser declares its rules, and reports what the signal shows for each. The engine latches
alarms, tracks how long each rule has had no data, and publishes the events.
"""

from dataclasses import KW_ONLY, dataclass
from enum import StrEnum, auto

from vedette_edge.events import Finding

# The name under which a sensor's ability to measure at all is tracked, whatever its rules.
SENSOR_RULE = "sensor"


class RuleState(StrEnum):
    OK = auto()
    ALARM = auto()
    NO_DATA = auto()


@dataclass(frozen=True)
class AlarmRule:
    """A condition that an analyser monitors.

    Attributes:
        name: Identifies the rule across restarts and model updates, such as a target's name.
        description: The condition, as a phrase for the user.
        unsatisfiable_reason: Why this model and source can never meet the rule, with the remedy.
    """

    name: str
    description: str
    _: KW_ONLY
    unsatisfiable_reason: str | None = None


@dataclass(frozen=True)
class Observation:
    """What the signal shows for one rule, from `time_s` until that rule's next observation.

    `Analyser.push` returns observations among its findings, in time order. One is required at every
    change of `state`, `level` or `is_warm_up`, and again after every `finish`. More are allowed.

    Attributes:
        rule: An `AlarmRule.name`, or `SENSOR_RULE`.
        state: `OK` only if the data is valid, and would have shown the condition.
        reason: A sentence: for `ALARM` what was measured, for `NO_DATA` why it cannot be.
        level: The level's name, for a rule with several.
        value: The quantity that is compared with the limit, in `unit`.
        is_warm_up: The lack of data is expected, and ends by itself.
        warm_up_s: With `is_warm_up`, the expected length of the whole warm-up.
        alarm: An `alarm` finding for the engine to publish.
    """

    rule: str
    time_s: float
    state: RuleState
    reason: str | None = None
    _: KW_ONLY
    level: str | None = None
    value: float | None = None
    unit: str | None = None
    is_warm_up: bool = False
    warm_up_s: float = 300.0
    alarm: Finding | None = None
