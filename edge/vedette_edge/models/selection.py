"""Select the bundle that a sensor runs."""

import hashlib
import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Self

from vedette_edge.application import Application
from vedette_edge.bundle import Bundle, load_bundle, pack_bundle
from vedette_edge.manifest import BundleError, MismatchError
from vedette_edge.models import lifecycle
from vedette_edge.models.crash_guard import CRASH_LIMIT, CrashGuard, GuardedThread
from vedette_edge.models.lifecycle import SlotState
from vedette_edge.models.slot import ModelSlot
from vedette_edge.pipeline import Pipeline
from vedette_hw.errors import InputError
from vedette_hw.signal import SignalSpec
from vedette_hw.util.files import describe_storage_error
from vedette_hw.util.plugins import list_plugins, load_plugin

log = logging.getLogger(__name__)


class ModelSelector:
    """Prefers the configured model, then the installed one, then the stream's built-in one.

    A configured model is installed when it first fits a stream. Updates then take precedence over
    it, until a different model is configured.

    Args:
        configured: The value of `--model`.
        slot: The sensor's installed models, if it has a data directory.
        is_strict: Raise `InputError` if `configured` or `slot` cannot be loaded. Otherwise continue
            without it, and keep the error for `drain_errors`.

    Attributes:
        preferred: The configured or installed bundle.
        digest: The slot's active model when `preferred` was selected.
        pending_configured: The configured bundle, until it is installed.
    """

    def __init__(
        self, configured: str | None, slot: ModelSlot | None, *, is_strict: bool = True
    ) -> None:
        self.slot: ModelSlot | None = None
        self.guard: CrashGuard | None = None
        self.digest: str | None = None
        self.pending_configured: Bundle | None = None
        self._configured_id = ""
        self._builtins: dict[str, Bundle] = {}
        self._errors: list[str] = []
        state = SlotState()
        if slot:
            with self._collect_errors(is_strict):
                state = slot.read_state()
                self.slot, self.guard = slot, CrashGuard(slot.directory)
                self.digest = state.active.digest
        if configured:
            with self._collect_errors(is_strict):
                self._load_configured(configured, state)
        self.preferred = self.pending_configured or self._load_installed()

    @classmethod
    def from_bundle(cls, bundle: Bundle | None) -> Self:
        """Create a selector that prefers a loaded bundle, and installs nothing."""
        selector = cls(None, None)
        selector.preferred = bundle
        return selector

    def set_preferred(self, bundle: Bundle | None, digest: str | None) -> None:
        if bundle is not self.pending_configured:
            self._install_pending(as_fallback=True)
        self.preferred, self.digest = bundle, digest

    def preload_builtins(self, applications: Iterable[str]) -> None:
        """Load the built-in bundles that a stream may select, which compiles their kernels."""
        if self.preferred is None:
            for application in applications:
                self._load_builtin(application)

    def create_pipeline(
        self, spec: SignalSpec, build: Callable[[Bundle], Pipeline]
    ) -> Pipeline | None:
        """Return a pipeline of the first bundle that fits `spec`, or None.

        Raises:
            MismatchError: The configured model does not fit, and has never been installed. Other
                mismatches are kept for `drain_errors`.
        """
        if self.preferred is not None:
            try:
                pipeline = build(self.preferred)
            except MismatchError as error:
                if self.pending_configured:
                    raise
                self._errors.append(str(error))
            else:
                self.install_configured()
                return pipeline
        if spec.application is not None:
            application: Application = load_plugin("application", spec.application)
            manifest = application.without_model(spec)
            bundle = Bundle(manifest, {}) if manifest else self._load_builtin(spec.application)
            try:
                return build(bundle) if bundle else None
            except MismatchError as error:
                self._errors.append(str(error))
        return None

    def install_configured(self) -> None:
        """Install the configured model, which has now been shown to fit a stream."""
        self._install_pending(as_fallback=False)

    def drain_errors(self) -> list[str]:
        """Return the reasons why models were skipped since the last call."""
        errors, self._errors = self._errors, []
        return errors

    @contextmanager
    def _collect_errors(self, is_strict: bool) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            if is_strict:
                raise
            log.error("%s", error)
            self._errors.append(str(error))

    def _load_configured(self, configured: str, state: SlotState) -> None:
        self.pending_configured = load_bundle(configured)
        # A built-in model is identified by name, because an upgrade of Vedette changes its digest.
        self._configured_id = configured
        if configured not in list_plugins("application"):
            self._configured_id = hashlib.sha256(pack_bundle(self.pending_configured)).hexdigest()
        # A new box may install an update before it has ever run its built-in model.
        previous_id = state.configured or state.active.application
        if (state.active.is_update or state.candidate) and previous_id == self._configured_id:
            self._install_pending(as_fallback=True)

    def _install_pending(self, *, as_fallback: bool) -> None:
        bundle, slot, self.pending_configured = self.pending_configured, self.slot, None
        if bundle is None or slot is None:
            return
        digest = self.digest

        def install(state: SlotState) -> SlotState:
            nonlocal digest
            if not as_fallback and state.active.digest == digest:  # no update came in between
                model = slot.save_bundle(bundle)
                digest = model.digest
                return lifecycle.install_configured(state, model, self._configured_id)
            if state.configured == self._configured_id:
                return state
            return lifecycle.add_fallback(state, slot.save_bundle(bundle), self._configured_id)

        try:
            slot.apply(install)
        except OSError as error:
            cause = describe_storage_error(error)
            log.warning("The model runs, but cannot be installed for the next run %s.", cause)
        else:
            self.digest = digest

    def _load_installed(self) -> Bundle | None:
        """Load the active model, after rejecting those that are corrupt or in a crash loop."""
        while self.slot and self.guard:
            state = self.slot.read_state()
            self.digest, unconfirmed = state.active.digest, state.unconfirmed
            self.guard.watch_model(unconfirmed.digest if unconfirmed else None)
            if unconfirmed and self.guard.crash_count >= CRASH_LIMIT:
                reason = f"It crashed or hung {CRASH_LIMIT} runs."
                self.slot.apply_or_buffer(lifecycle.reject_model, unconfirmed.digest, reason)
                continue
            with self.guard.mark_busy(GuardedThread.MANAGER):
                try:
                    return self.slot.load_bundle(state.active)
                except BundleError as error:
                    reason = str(error)
            self._errors.append(reason)
            if len(state.models) < 2:
                break
            self.slot.apply_or_buffer(lifecycle.reject_model, self.digest, reason, has_run=False)
        return None

    def _load_builtin(self, application: str) -> Bundle | None:
        if application not in self._builtins and load_plugin("application", application).builtin:
            self._builtins[application] = load_bundle(application)
        return self._builtins.get(application)
