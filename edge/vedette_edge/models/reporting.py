"""Report a slot's state as `update` events and as part of the box's health."""

from contextlib import closing, suppress

from vedette_edge.events import Event, EventFactory, EventKind, Finding
from vedette_edge.health import UpdateHealth
from vedette_edge.models import lifecycle
from vedette_edge.models.lifecycle import ModelState, SlotState
from vedette_edge.models.slot import ModelSlot
from vedette_edge.store.database.writer import EventStore
from vedette_edge.store.datadir import DataDir
from vedette_hw.errors import InputError


def create_update_events(state: SlotState, box: str, sensor: str) -> list[Event]:
    """Convert the pending events. Their IDs are stable, so the store ignores a repeated one."""
    factory = EventFactory(box, sensor)
    return [
        factory.create_event(Finding(EventKind.UPDATE, pending.time_s, pending.fields))
        | {"id": pending.id}
        for pending in state.pending_events
    ]


def acknowledge_events(slot: ModelSlot, events: list[Event]) -> None:
    slot.apply_or_buffer(lifecycle.acknowledge_events, {event["id"] for event in events})


def store_pending_events(data: DataDir, box: str, sensor: str, slot: ModelSlot) -> None:
    """Move the slot's pending events to the event store, unless a running box will do so."""
    events = create_update_events(slot.read_state(), box, sensor)
    if not events or data.is_running():
        return
    # The events stay pending if a box has just started, or if the store cannot be opened.
    with suppress(InputError, OSError):
        with data.lock_exclusively(), closing(EventStore(data.events)) as store:
            store.add_events(events)
        if not store.is_failing:
            acknowledge_events(slot, events)


def get_slot_health(state: SlotState, channel: str) -> UpdateHealth:
    return UpdateHealth(
        channel=channel,
        model=state.active.title,
        digest=state.active.digest,
        on_probation=state.get_model_state(state.active.digest) is ModelState.PROBATION,
        shadow_digest=state.candidate.digest if state.candidate else None,
        failed={digest: failure.reason for digest, failure in state.failures.items()},
    )
