"""Verify, download, validate and install a sensor's release. A running box then swaps to it."""

import logging
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from vedette_edge.config.updates import UpdateSettings
from vedette_edge.models import lifecycle
from vedette_edge.models.lifecycle import (
    DeferredUpdateError,
    InstalledModel,
    ModelState,
    SlotState,
    UpdateError,
)
from vedette_edge.models.slot import ModelSlot
from vedette_edge.models.validation import (
    create_validation_request,
    store_calibration,
    validate_bundle,
)
from vedette_edge.store.datadir import DataDir
from vedette_edge.store.sensor_state import SensorSetup, SensorState
from vedette_edge.updates.channel import Release, ReportedError
from vedette_edge.updates.fetch import Fetcher
from vedette_edge.updates.trust import TrustStore
from vedette_hw.errors import VedetteError
from vedette_hw.signal import Chunk
from vedette_hw.util.files import describe_storage_error, lock_directory

RETRY_REFUSED_S = 86_400.0  # validation can fail for a transient cause, such as a loose cable

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class UpdateClient:
    data: DataDir
    box: str
    sensor: str
    slot: ModelSlot
    settings: UpdateSettings
    setup: SensorSetup = field(default_factory=SensorSetup)

    def update(
        self,
        signal: Chunk | None = None,
        *,
        is_manual: bool = False,
        again: bool = False,
        allows_reduction: bool = False,
    ) -> str:
        """Install the release that the channel assigns to this box, and describe the outcome.

        Args:
            signal: Recent signal to validate on; by default the sensor's stored last input.
            is_manual: Validate a refused release again without waiting for `RETRY_REFUSED_S`.
            again: Also accept a release that was rolled back.
            allows_reduction: Also accept a release that monitors less, or loses the calibration.

        Raises:
            UpdateError: The repository or the release is refused, or the disk is not writable.
            InputError: The repository's address or the trusted root is unusable.
        """
        fetcher = Fetcher(self.settings.repository or "", self.settings.deadline_s)
        directory, channel_name = self.data.root / "updates", self.settings.get_channel(self.sensor)
        root_path = Path(self.settings.root) if self.settings.root else None
        try:
            with lock_directory(directory):
                channel = TrustStore(directory).fetch_channel(fetcher, channel_name, root_path)
                state = self.slot.read_state()
                if lifecycle.withdraw_releases(state, channel.withdrawn) != state:
                    state = self.slot.apply(lifecycle.withdraw_releases, channel.withdrawn)
                newest = state.candidate or state.active
                release = channel.select_release(self.box, newest.digest)
                log.debug("The channel %r assigns %s to %s.", channel_name, release, self.box)
                if release is None:
                    return f"The channel {channel_name!r} has no release for the box {self.box}."
                if release.digest in (state.active.digest, newest.digest):
                    return f"Up to date with {release.title}."
                if not again:
                    _check_failure_history(state, release, is_manual)
                path = fetcher.download_release(release, directory / "downloads" / self.sensor)
                signal = signal or self._load_last_input()
                return self._install_release(release, path, signal, allows_reduction)
        except OSError as error:
            raise UpdateError(
                f"Cannot write the update in {self.data.root} {describe_storage_error(error)}."
            ) from error

    def _load_last_input(self) -> Chunk | None:
        with suppress(VedetteError):  # a corrupt clip only postpones the replay
            return SensorState(self.data, self.sensor).load_last_input()
        return None

    def _install_release(
        self, release: Release, path: Path, signal: Chunk | None, allows_reduction: bool
    ) -> str:
        slot = self.slot
        model = InstalledModel(
            release.digest,
            release.title,
            is_replayed=signal is not None,
            options_digest=None if signal is None else self.setup.compute_options_digest(),
            allows_reduction=allows_reduction,
        )
        request = create_validation_request(
            path, model, slot.read_state().active, signal, self.data, self.sensor, self.setup
        )
        try:
            result = validate_bundle(request)
            store_calibration(SensorState(self.data, self.sensor), request, result)
        except DeferredUpdateError as error:  # the download stays for the next attempt
            slot.apply_or_buffer(lifecycle.defer_release, model, str(error))
            raise ReportedError(str(error)) from error
        except UpdateError as error:
            path.unlink()
            slot.apply_or_buffer(lifecycle.refuse_release, model, str(error))
            raise ReportedError(str(error)) from error
        model = msgspec.structs.replace(model, title=result.title, application=result.application)

        def install(state: SlotState) -> SlotState:
            slot.move_bundle_file(path, release.digest)
            return lifecycle.install_release(state, model, use_shadow=self.settings.shadow_s > 0)

        if slot.apply(install).get_model_state(model.digest) is ModelState.SHADOW:
            return f"{model.title} runs in the shadow first."
        return f"Installed {model.title}."


def _check_failure_history(state: SlotState, release: Release, is_manual: bool) -> None:
    if (failure := state.failures.get(release.digest)) is None or failure.is_deferred:
        return
    if failure.has_run:
        raise ReportedError(
            f"{release.title} was rejected on this box ({failure.reason.rstrip('.')}): "
            "publish another release, or install it anyway with edge-ctl update --again."
        )
    if not is_manual and abs(time.time() - failure.time_s) < RETRY_REFUSED_S:
        raise ReportedError(failure.reason)
