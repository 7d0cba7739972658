"""A staged (canary) roll-out: widen a release in steps while its boxes stay healthy."""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from vedette_converters.fleet import releases
from vedette_converters.fleet.monitor import DeviceStatus, FleetMonitor
from vedette_converters.fleet.repository import Repository
from vedette_edge.health import Status
from vedette_edge.sinks.stdout import sanitize_text
from vedette_edge.updates.channel import Channel, compute_rollout_rank
from vedette_hw.errors import InputError, VedetteError

POLL_INTERVAL_S = 0.5
MAX_LISTED_BOXES = 3

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RolloutPlan:
    steps: Sequence[float] = (5, 25, 100)
    soak_s: float = 600  # the wait after a step's last box has passed probation
    timeout_s: float = 86_400  # of one step
    tolerated_percent: float = 0  # of a step's boxes, that may fail or go silent
    revert: bool = False  # otherwise a failed release is only halted


class Rollout:
    def __init__(
        self, repository: Repository, channel_name: str, monitor: FleetMonitor, plan: RolloutPlan
    ) -> None:
        self._repository, self._monitor, self._plan = repository, monitor, plan
        self._channel_name = channel_name
        self._channel = repository.read_channels().get(channel_name, Channel())
        self._release = releases.require_release(self._channel)
        self._seen_online: set[str] = set()

    def run(self) -> None:
        if not any(device.is_online and device.slot.polls for device in self._list_devices()):
            raise InputError(
                f"No box that polls the channel {self._channel_name!r} is online on this broker, "
                "so none can confirm the release: check the broker, or promote by hand."
            )
        current_percent = self._channel.percent
        later_steps = sorted(step for step in self._plan.steps if step > current_percent)
        for percent in [current_percent, *later_steps]:
            # A release that was halted for its failures must not be resumed.
            self._check_failures(self._list_devices(), current_percent)
            self._edit_channel(partial(releases.promote_release, percent=percent))
            self._watch_step(current_percent := percent)

    def _watch_step(self, percent: float) -> None:
        healthy_since_s = time.monotonic()
        deadline_s = healthy_since_s + self._plan.timeout_s
        while True:
            self._monitor.poll_broker(POLL_INTERVAL_S)
            devices, now_s = self._list_devices(), time.monotonic()
            self._check_failures(devices, percent)
            cohort = self._select_cohort(devices, percent)
            if not cohort:
                return
            waiting = [
                device
                for device in cohort
                if not self._is_healthy(device) and not self._get_failure_reason(device)
            ]
            unhealthy_count = sum(not self._is_healthy(device) for device in cohort)
            if 100 * unhealthy_count > self._plan.tolerated_percent * len(cohort):
                healthy_since_s = now_s
                if now_s >= deadline_s:
                    names = ", ".join(device.box for device in waiting[:MAX_LISTED_BOXES])
                    counts = f"{len(waiting)} of {len(cohort)}"
                    self._stop_rollout(f"{counts} boxes have not confirmed it in time ({names})")
            elif now_s - healthy_since_s >= self._plan.soak_s:
                log.info("%d of %d boxes run it well.", len(cohort) - unhealthy_count, len(cohort))
                return

    def _list_devices(self) -> list[DeviceStatus]:
        devices = [
            device
            for device in self._monitor.list_devices()
            if device.slot.channel == self._channel_name
        ]
        self._seen_online |= {device.box for device in devices if device.is_online}
        return devices

    def _select_cohort(self, devices: list[DeviceStatus], percent: float) -> list[DeviceStatus]:
        """Return the boxes that reported the release, or are due for it and were seen online.

        The second group covers a box that the release crashes before it can report.
        """
        return [
            device
            for device in devices
            if self._has_received_release(device)
            or (
                compute_rollout_rank(device.box) < percent
                and device.slot.polls
                and device.box in self._seen_online
            )
        ]

    def _has_received_release(self, device: DeviceStatus) -> bool:
        slot = device.slot
        return self._release.digest in (slot.digest, slot.shadow_digest, *slot.failed)

    def _is_healthy(self, device: DeviceStatus) -> bool:
        slot = device.slot
        has_confirmed = slot.digest == self._release.digest and not slot.on_probation
        return has_confirmed and device.is_online and device.health.status is not Status.DOWN

    def _get_failure_reason(self, device: DeviceStatus) -> str | None:
        if reason := device.slot.failed.get(self._release.digest):
            return reason
        if device.has_stopped_monitoring:
            return f"It stopped monitoring. {device.health.reason or ''}".rstrip()
        return "It went silent." if device.is_silent else None

    def _check_failures(self, devices: list[DeviceStatus], percent: float) -> None:
        cohort = self._select_cohort(devices, percent)
        failures = [
            f"{device.box}: {reason.rstrip('.')}"
            for device in cohort
            if (reason := self._get_failure_reason(device))
        ]
        if 100 * len(failures) > self._plan.tolerated_percent * len(cohort):
            examples = "; ".join(failures[:MAX_LISTED_BOXES])
            self._stop_rollout(
                f"{len(failures)} of {len(cohort)} boxes failed or went silent ({examples})"
            )

    def _stop_rollout(self, reason: str) -> None:
        self._edit_channel(releases.revert_release if self._plan.revert else releases.halt_release)
        outcome = "reverted" if self._plan.revert else "halted"
        raise VedetteError(sanitize_text(f"{self._release.title} is {outcome}: {reason}."))

    def _edit_channel(self, edit: Callable[[Channel], Channel]) -> None:
        def edit_if_unchanged(channel: Channel) -> Channel:
            if channel != self._channel:
                raise VedetteError("Somebody else has changed the channel, so this roll-out ends.")
            return edit(channel)

        if edit(self._channel) != self._channel:
            self._channel = self._repository.edit_channel(self._channel_name, edit_if_unchanged)
            log.info("%s", releases.describe_channel(self._channel_name, self._channel))
