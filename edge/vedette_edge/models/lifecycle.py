"""The model lifecycle of one sensor, as transitions of an immutable `SlotState`.

A transition returns a new state and does no I/O; it reads only the clock and the random source,
for the timestamps and IDs of new records. `ModelSlot.apply` persists the result. A transition for
a digest that is not in the source state returns the state unchanged, because another process may
have changed the slot first.

    From              Transition            To          `update` event
    ----------------  --------------------  ----------  -------------------
    any               install_configured    CONFIGURED
    absent            add_fallback          CONFIGURED
    absent, REJECTED  refuse_release        REJECTED    refused
    absent, REJECTED  defer_release         REJECTED    waiting
    absent, REJECTED  install_release       SHADOW      shadowing
    absent, REJECTED  install_release       PROBATION   installed
    SHADOW            finish_shadow         PROBATION   compared, installed
    SHADOW            finish_shadow         REJECTED    compared, refused
    PROBATION         confirm_model         CONFIRMED   confirmed
    SHADOW            reject_model          REJECTED    refused or waiting
    active            reject_model          REJECTED    rolled_back
    SHADOW            roll_back             REJECTED    refused
    active            roll_back             REJECTED    rolled_back
    any update        withdraw_releases     absent      rolled_back, if active

The active model is the last of `SlotState.models`, and is CONFIGURED, PROBATION or CONFIRMED.
"""

import time
import uuid
from collections.abc import Collection
from enum import StrEnum, auto
from typing import Any

import msgspec
from msgspec import field
from msgspec.structs import replace

from vedette_hw.errors import VedetteError

SLOT_FORMAT = 1
MAX_MODELS = 3  # in addition to the last confirmed one
MAX_FAILURES = 20
MAX_PENDING_EVENTS = 50


class UpdateError(VedetteError):
    """The update is refused, and the active model is unchanged."""


class DeferredUpdateError(UpdateError):
    """The release is valid, but the sensor's calibration cannot be transferred to it yet."""


class ModelState(StrEnum):
    CONFIGURED = auto()  # from `--model`; it needs no probation
    SHADOW = auto()  # runs beside the active model, and publishes nothing
    PROBATION = auto()  # an error or a crash loop rolls it back
    CONFIRMED = auto()
    REJECTED = auto()  # only its failure is recorded


class InstalledModel(msgspec.Struct, frozen=True):
    digest: str | None = None  # None: no bundle, so the stream selects a built-in model
    title: str | None = None
    application: str | None = None
    is_update: bool = False
    is_confirmed: bool = field(default=True, name="is_proven")
    is_replayed: bool = True  # False until it has been validated on this sensor's signal
    run_time_s: float = field(default=0.0, name="served_s")  # in SHADOW, or in PROBATION
    options_digest: str | None = None  # of the sensor's options when it was last validated
    allows_reduction: bool = False  # the owner accepted that it monitors less


class ModelFailure(msgspec.Struct, frozen=True, kw_only=True):
    model: str | None
    reason: str
    time_s: float = field(default_factory=time.time)
    has_run: bool  # False if it was refused before it processed live signal
    is_deferred: bool = False  # each poll validates it again


class PendingUpdateEvent(msgspec.Struct, frozen=True, kw_only=True):
    """An `update` event that is not in the event store yet."""

    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    time_s: float = field(default_factory=time.time)
    fields: dict[str, Any]


class SlotState(msgspec.Struct, frozen=True):
    """The content of `slot.json`."""

    format: int = SLOT_FORMAT
    models: tuple[InstalledModel, ...] = ()  # oldest first
    candidate: InstalledModel | None = None  # the model in SHADOW
    configured: str | None = None  # the built-in name or digest of the last installed `--model`
    failures: dict[str, ModelFailure] = {}  # by digest
    pending_events: tuple[PendingUpdateEvent, ...] = field(default=(), name="notices")

    @property
    def active(self) -> InstalledModel:
        return self.models[-1] if self.models else InstalledModel()

    @property
    def unconfirmed(self) -> InstalledModel | None:
        """The model under observation: the candidate, or else an active one in PROBATION."""
        return self.candidate or (None if self.active.is_confirmed else self.active)

    def find_model(self, digest: str | None) -> InstalledModel | None:
        models = (*self.models, self.candidate)
        return next((model for model in models if model and model.digest == digest), None)

    def get_model_state(self, digest: str | None) -> ModelState | None:
        """Return None for a digest that the slot has no record of."""
        if self.candidate and self.candidate.digest == digest:
            return ModelState.SHADOW
        if (model := self.find_model(digest)) is None:
            return ModelState.REJECTED if digest in self.failures else None
        if not model.is_confirmed:
            return ModelState.PROBATION
        return ModelState.CONFIRMED if model.is_update else ModelState.CONFIGURED


def install_configured(state: SlotState, model: InstalledModel, configured_id: str) -> SlotState:
    return replace(_activate_model(state, model), configured=configured_id)


def add_fallback(state: SlotState, model: InstalledModel, configured_id: str) -> SlotState:
    """Insert a configured model before the active one, which an update installed first."""
    if not state.find_model(model.digest):
        state = replace(state, models=(*state.models[:-1], model, *state.models[-1:]))
    return replace(state, configured=configured_id)


def refuse_release(state: SlotState, model: InstalledModel, reason: str) -> SlotState:
    """Record that a release failed validation, and so was never installed."""
    state = _record_failure(state, model, reason, has_run=False)
    return queue_event(state, "refused", model.title, reason)


def defer_release(state: SlotState, model: InstalledModel, reason: str) -> SlotState:
    """Record that a valid release waits. A repeated reason gives no further event."""
    previous = state.failures.get(model.digest or "")
    if previous and previous.is_deferred and previous.reason == reason:
        return state
    state = _record_failure(state, model, reason, has_run=False, is_deferred=True)
    return queue_event(state, "waiting", model.title, reason)


def install_release(state: SlotState, model: InstalledModel, *, use_shadow: bool) -> SlotState:
    """Install a validated release. SHADOW needs an active bundle, and a sensor with signal."""
    model = replace(model, is_update=True, is_confirmed=False)
    if not state.models and model.is_replayed:
        # The sensor has run without an installed model, so that is a valid rollback target.
        state = replace(state, models=(InstalledModel(),))
    if use_shadow and model.is_replayed and state.active.digest:
        state = replace(_clear_failure(state, model), candidate=model)
        reason = "It runs beside the active model first."
        return queue_event(state, "shadowing", model.title, reason)
    previous = state.active.title
    reason = f"It replaces {previous}." if previous else "It is the first model installed."
    return queue_event(_activate_model(state, model), "installed", model.title, reason)


def finish_shadow(
    state: SlotState,
    digest: str | None,
    agreement: float | None,
    event_count: int,
    min_agreement: float,
) -> SlotState:
    """Activate or reject the candidate. `agreement` is None if there were no events."""
    if (model := state.candidate) is None or model.digest != digest:
        return state
    reason = "Neither model gave an event."
    if agreement is not None:
        reason = f"The two models agreed on {agreement:.0%} of {event_count} events."
    details = {"agreement": agreement, "events": event_count}
    state = queue_event(state, "compared", model.title, reason, **details)
    if agreement is not None and agreement < min_agreement:
        return reject_model(state, digest, reason)
    reason = f"It replaces {state.active.title}."
    state = _activate_model(state, replace(model, run_time_s=0.0))
    return queue_event(state, "installed", model.title, reason)


def confirm_model(state: SlotState, digest: str | None) -> SlotState:
    if state.active.digest != digest or state.active.is_confirmed:
        return state
    state = _update_model(state, digest, is_confirmed=True)
    return queue_event(state, "confirmed", state.active.title, "It has passed its probation.")


def reject_model(
    state: SlotState,
    digest: str | None,
    reason: str,
    *,
    has_run: bool = True,
    is_deferred: bool = False,
) -> SlotState:
    """Remove a failed model. If it is active, the last confirmed model replaces it."""
    if (model := state.find_model(digest)) is None:
        return state
    state = _record_failure(state, model, reason, has_run=has_run, is_deferred=is_deferred)
    if model is state.candidate:
        what = "waiting" if is_deferred else "refused"
        return queue_event(replace(state, candidate=None), what, model.title, reason)
    remaining = tuple(other for other in state.models if other is not model)
    if model is not state.active:
        return replace(state, models=remaining)
    while any(other.is_confirmed for other in remaining) and not remaining[-1].is_confirmed:
        remaining = remaining[:-1]
    return queue_event(replace(state, models=remaining), "rolled_back", model.title, reason)


def roll_back(state: SlotState) -> SlotState:
    """Reject the candidate, or else the active model in favour of its immediate predecessor.

    Raises:
        VedetteError: There is neither a candidate nor a predecessor.
    """
    reason = "Its owner rolled it back."
    if state.candidate:
        return reject_model(state, state.candidate.digest, reason)
    if len(state.models) < 2:
        raise VedetteError("This sensor has no earlier model to roll back to.")
    return _pop_active(_record_failure(state, state.active, reason, has_run=True), reason)


def withdraw_releases(state: SlotState, digests: Collection[str]) -> SlotState:
    """Remove the releases that the publisher withdrew, unless that would leave no model."""

    def is_withdrawn(model: InstalledModel | None) -> bool:
        return bool(model and model.is_update and model.digest in digests)

    earlier = tuple(model for model in state.models[:-1] if not is_withdrawn(model))
    candidate = None if is_withdrawn(state.candidate) else state.candidate
    state = replace(state, models=earlier + state.models[-1:], candidate=candidate)
    if earlier and is_withdrawn(state.active):
        return _pop_active(state, "The publisher withdrew it.")
    return state


def add_run_time(state: SlotState, digest: str | None, duration_s: float) -> SlotState:
    if (model := state.find_model(digest)) is None:
        return state
    return _update_model(state, digest, run_time_s=model.run_time_s + duration_s)


def mark_validated(
    state: SlotState, digest: str | None, options_digest: str, *, is_replayed: bool
) -> SlotState:
    return _update_model(state, digest, options_digest=options_digest, is_replayed=is_replayed)


def queue_event(
    state: SlotState, /, what: str, release: str | None, reason: str, **details: Any
) -> SlotState:
    fields = {"what": what, "model": state.active.title, "release": release, "reason": reason}
    events = (*state.pending_events, PendingUpdateEvent(fields=fields | details))
    return replace(state, pending_events=events[-MAX_PENDING_EVENTS:])


def acknowledge_events(state: SlotState, event_ids: Collection[str]) -> SlotState:
    events = tuple(event for event in state.pending_events if event.id not in event_ids)
    return replace(state, pending_events=events)


def _activate_model(state: SlotState, model: InstalledModel) -> SlotState:
    earlier = [other for other in state.models if other.digest != model.digest]
    last_confirmed = [other for other in earlier if other.is_confirmed][-1:]
    retained = last_confirmed + earlier[1 - MAX_MODELS :]
    models = (*(other for other in earlier if other in retained), model)
    return replace(_clear_failure(state, model), models=models, candidate=None)


def _pop_active(state: SlotState, reason: str) -> SlotState:
    title = state.active.title
    return queue_event(replace(state, models=state.models[:-1]), "rolled_back", title, reason)


def _update_model(state: SlotState, digest: str | None, **changes: Any) -> SlotState:
    target = state.find_model(digest)

    def update(model: InstalledModel) -> InstalledModel:
        return replace(model, **changes) if model is target else model

    candidate = state.candidate and update(state.candidate)
    return replace(state, models=tuple(map(update, state.models)), candidate=candidate)


def _record_failure(
    state: SlotState,
    model: InstalledModel,
    reason: str,
    *,
    has_run: bool,
    is_deferred: bool = False,
) -> SlotState:
    failure = ModelFailure(
        model=model.title, reason=reason, has_run=has_run, is_deferred=is_deferred
    )
    failures = state.failures | {model.digest or "": failure}
    return replace(state, failures=dict(list(failures.items())[-MAX_FAILURES:]))


def _clear_failure(state: SlotState, model: InstalledModel) -> SlotState:
    failures = dict(state.failures)
    failures.pop(model.digest or "", None)
    return replace(state, failures=failures)
