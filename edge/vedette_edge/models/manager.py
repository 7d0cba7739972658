"""Drive the model lifecycle of one running sensor."""

import logging
import time
from concurrent.futures import Future

from vedette_edge.config import SensorConfig
from vedette_edge.config.updates import UpdateSettings
from vedette_edge.events import Event
from vedette_edge.manifest import MismatchError
from vedette_edge.models import lifecycle
from vedette_edge.models.crash_guard import GuardedThread
from vedette_edge.models.lifecycle import (
    DeferredUpdateError,
    InstalledModel,
    ModelState,
    SlotState,
    UpdateError,
)
from vedette_edge.models.reporting import acknowledge_events, create_update_events
from vedette_edge.models.shadow import ShadowRunner
from vedette_edge.models.swap import OPEN_EVENT_TIMEOUT_S
from vedette_edge.models.validation import (
    create_validation_request,
    store_calibration,
    validate_bundle,
)
from vedette_edge.station.box import Box
from vedette_edge.station.sensor import Sensor
from vedette_edge.store.sensor_state import SensorSetup
from vedette_hw.errors import VedetteError
from vedette_hw.signal import Chunk
from vedette_hw.util.files import describe_storage_error

SAVE_INTERVAL_S = 60.0  # of a model's run time
REPLAY_DELAY_S = 60.0  # of signal, before validating a model that was installed without any
MAX_REPLAY_S = 600.0
MAX_STEP_S = 60.0  # a longer pause in the signal does not count as run time

log = logging.getLogger(__name__)


class ModelLifecycleManager:
    """Keeps a sensor on its slot's active model, and evaluates an unconfirmed model.

    One thread calls `poll` about once a second. The slot is the only link to the update client and
    to `edge-ctl`, and `Sensor.request_swap` is the only way in which it changes the pipeline.
    """

    def __init__(self, box: Box, sensor: Sensor) -> None:
        if not (sensor.models.slot and sensor.models.guard and sensor.storage):
            raise ValueError(f"sensor {sensor.name!r} has no model slot or no storage")
        self._box, self.sensor = box, sensor
        self.slot, self.guard = sensor.models.slot, sensor.models.guard
        self._settings = box.config.updates or UpdateSettings()
        self._sensor_state = sensor.storage.state
        configured_models = {entry.name: entry.model for entry in box.config.sensors}
        options = {name: dict(table) for name, table in sensor.options.items()}
        model = configured_models.get(sensor.name) or box.config.demo
        self.setup = SensorSetup.from_config(SensorConfig(model=model, options=options))
        self._options_digest = self.setup.compute_options_digest()
        self._sensor_state.save_setup(self.setup)
        self._calibration = self._read_calibration()
        self._swap: Future[int] | None = None
        self._swap_digest: str | None = None
        self._error_count = sensor.error_count
        self._latest_chunk, self._latest_chunk_at_s = sensor.signal_buffer.latest, time.monotonic()
        # The unconfirmed model, its run time since the last save, and its shadow pipeline.
        self._observed_digest: str | None = None
        self._unsaved_run_time_s = 0.0
        self._shadow: ShadowRunner | None = None
        box.listeners.append(self._record_active_events)

    def poll(self) -> None:
        self.guard.record_hangs()
        if self._swap:
            if not self._swap.done():
                return
            swap, self._swap = self._swap, None
            self._handle_swap_result(swap)
        state, models = self.slot.read_state(), self.sensor.models
        # While a configured model awaits installation, the slot's models do not run.
        unconfirmed = None if models.pending_configured else state.unconfirmed
        self.guard.watch_model(unconfirmed.digest if unconfirmed else None)
        if state.active.digest != models.digest:
            self._swap_to_active_model(state)
        elif (calibration := self._read_calibration()) != self._calibration:
            self._calibration, self._swap_digest = calibration, models.digest
            self._swap = self.sensor.request_swap(models.preferred, models.digest)
        else:
            if not models.pending_configured:
                self._evaluate_unconfirmed_model(state)
            self._publish_pending_events(state)

    def close(self) -> None:
        self._save_run_time()
        self._publish_pending_events(self.slot.read_state())

    def get_recent_signal(self) -> Chunk | None:
        """Return up to `MAX_REPLAY_S` of the latest contiguous signal. Any thread may call it."""
        buffer = self.sensor.signal_buffer
        if (latest := buffer.latest) is None:
            return None
        return buffer.get_range(max(buffer.contiguous_since_s, latest.times_s[-1] - MAX_REPLAY_S))

    def _swap_to_active_model(self, state: SlotState) -> None:
        model = state.active
        with self.guard.mark_busy(GuardedThread.MANAGER):
            try:
                bundle = self.slot.load_bundle(model)
            except VedetteError as error:
                self._reject_model(model.digest, str(error), has_run=False)
                return
        is_urgent = self.sensor.models.digest in state.failures
        log.debug("Requesting a swap of %s to %s.", self.sensor.name, model.title)
        self._swap_digest, self._calibration = model.digest, self._read_calibration()
        self._swap = self.sensor.request_swap(
            bundle,
            model.digest,
            must_fit=not model.is_confirmed,
            timeout_s=0 if is_urgent else OPEN_EVENT_TIMEOUT_S,
        )

    def _handle_swap_result(self, swap: Future[int]) -> None:
        if (error := swap.exception()) is None:
            self._error_count = swap.result()  # the old model's errors do not count against the new
            return
        reason = str(error) if isinstance(error, VedetteError) else f"It failed with {error!r}."
        if self._swap_digest == self.sensor.models.digest:
            self._box.publish_fault("calibration", f"The new calibration is not in use. {reason}")
        else:
            has_run = not isinstance(error, MismatchError)
            self._reject_model(self._swap_digest, reason, has_run=has_run)

    def _evaluate_unconfirmed_model(self, state: SlotState) -> None:
        model, error_count = state.unconfirmed, self.sensor.error_count
        if (digest := model.digest if model else None) != self._observed_digest:
            self._observed_digest, self._unsaved_run_time_s, self._shadow = digest, 0.0, None
        has_new_error, self._error_count = error_count > self._error_count, error_count
        elapsed_s = self._measure_signal_time_s()
        if model is None:
            return
        self._unsaved_run_time_s += elapsed_s or 0.0
        if has_new_error and not state.active.is_confirmed:
            self._reject_model(state.active.digest, "Its analysis raised an error on probation.")
        elif elapsed_s is not None:
            if state.get_model_state(digest) is ModelState.SHADOW:
                self._advance_shadow(model, state.active)
            else:
                self._advance_probation(state)

    def _measure_signal_time_s(self) -> float | None:
        """Return the time since samples last arrived, or None if there are no new ones."""
        if (latest := self.sensor.signal_buffer.latest) is self._latest_chunk:
            return None
        now_s = time.monotonic()
        elapsed_s = min(now_s - self._latest_chunk_at_s, MAX_STEP_S) if self._latest_chunk else 0.0
        self._latest_chunk, self._latest_chunk_at_s = latest, now_s
        return elapsed_s

    def _advance_probation(self, state: SlotState) -> None:
        model, pipeline = state.active, self.sensor.pipeline
        run_time_s = model.run_time_s + self._unsaved_run_time_s
        is_running = pipeline is not None and pipeline.bundle is self.sensor.models.preferred
        has_enough_signal = run_time_s >= min(REPLAY_DELAY_S, self._settings.probation_s)
        # It was installed without signal, or under other options than those that the box runs with.
        is_unchecked = model.options_digest != self._options_digest
        if is_unchecked or (not model.is_replayed and (has_enough_signal or not is_running)):
            previous = (InstalledModel(), *state.models)[-2]
            is_replayed = model.is_replayed or has_enough_signal or not is_running
            if self._validate_on_recent_signal(model, previous):
                self.slot.apply_or_buffer(
                    lifecycle.mark_validated,
                    model.digest,
                    self._options_digest,
                    is_replayed=is_replayed,
                )
        elif not is_running:
            self._unsaved_run_time_s = 0.0  # a different sensor is connected; not a model defect
        elif run_time_s >= self._settings.probation_s:
            self.slot.apply_or_buffer(lifecycle.confirm_model, model.digest)
        elif self._unsaved_run_time_s >= SAVE_INTERVAL_S:
            self._save_run_time()

    def _validate_on_recent_signal(self, model: InstalledModel, previous: InstalledModel) -> bool:
        """Return True if `model` can replace `previous`. If it cannot, it is rejected."""
        if (signal := self.get_recent_signal()) is None or model.digest is None:
            return False
        path, data = self.slot.get_bundle_path(model.digest), self._box.data
        request = create_validation_request(
            path, model, previous, signal, data, self.sensor.name, self.setup
        )
        try:
            store_calibration(self._sensor_state, request, validate_bundle(request))
        except UpdateError as error:
            is_deferred = isinstance(error, DeferredUpdateError)
            self._reject_model(model.digest, str(error), has_run=False, is_deferred=is_deferred)
        except OSError as error:
            reason = f"Its calibration cannot be saved {describe_storage_error(error)}."
            self._reject_model(model.digest, reason, has_run=False, is_deferred=True)
        else:
            return True
        return False

    def _advance_shadow(self, model: InstalledModel, active: InstalledModel) -> None:
        with self.guard.mark_busy(GuardedThread.MANAGER):
            try:
                if self._shadow is None and (bundle := self.slot.load_bundle(model)):
                    self._shadow, self._unsaved_run_time_s = ShadowRunner(bundle, self.sensor), 0.0
                if self._shadow:
                    self._shadow.process_new_signal()
            except Exception as error:
                self._reject_model(model.digest, f"It failed in the shadow with {error!r}.")
                return
        if self._shadow and model.run_time_s + self._unsaved_run_time_s >= self._settings.shadow_s:
            # The options or the calibration may have changed since the shadow began.
            if not self._validate_on_recent_signal(model, active):
                return
            self.slot.apply_or_buffer(
                lifecycle.mark_validated, model.digest, self._options_digest, is_replayed=True
            )
            agreement, event_count = self._shadow.compute_agreement()
            min_agreement = self._settings.min_agreement
            self.slot.apply_or_buffer(
                lifecycle.finish_shadow, model.digest, agreement, event_count, min_agreement
            )
            self._observed_digest = None
        elif self._unsaved_run_time_s >= SAVE_INTERVAL_S:
            self._save_run_time()

    def _record_active_events(self, events: list[Event]) -> None:
        if shadow := self._shadow:
            shadow.record_events(events)

    def _publish_pending_events(self, state: SlotState) -> None:
        if events := create_update_events(state, self._box.config.box, self.sensor.name):
            self._box.publish_events(events)
            acknowledge_events(self.slot, events)

    def _save_run_time(self) -> None:
        if duration_s := self._unsaved_run_time_s:
            self.slot.apply_or_buffer(lifecycle.add_run_time, self._observed_digest, duration_s)
            self._unsaved_run_time_s = 0.0

    def _reject_model(
        self, digest: str | None, reason: str, *, has_run: bool = True, is_deferred: bool = False
    ) -> None:
        log.warning("The model of %s is rejected. %s", self.sensor.name, reason)
        self.slot.apply_or_buffer(
            lifecycle.reject_model, digest, reason, has_run=has_run, is_deferred=is_deferred
        )

    def _read_calibration(self) -> bytes | None:
        try:
            return self._sensor_state.calibration_path.read_bytes()
        except FileNotFoundError:
            return None
