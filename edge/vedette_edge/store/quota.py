"""Keep the box's files within the quota, and keep some of the disk free.

Eviction order, oldest first in each class:

1. recordings and application outputs;
2. clips;
3. readings, then other events without a user label (for the quota only, not for a low disk);
4. marked recordings, then labelled clips.

Before class 4, the database shrinks only to `MIN_DATABASE_FRACTION` of the quota. Otherwise one
mark that was never ended would cost every event, including those that no sink has delivered.
"""

import logging
import math
import shutil
import time
from collections.abc import Iterable
from dataclasses import dataclass
from operator import attrgetter

from vedette_edge.store.database.reader import EventReader
from vedette_edge.store.database.writer import EventStore
from vedette_edge.store.datadir import DataDir
from vedette_edge.store.marks import LEAD_IN_S, load_exposures
from vedette_edge.store.owned_files import FileScanner, OwnedFile, OwnedFiles
from vedette_hw.errors import VedetteError
from vedette_hw.util.files import describe_storage_error
from vedette_hw.util.latch import Latch

RESERVE_BYTES = 64 * 10**6  # of disk space, for events and updates
HEADROOM_FRACTION = 0.05  # of the quota is freed in addition, so that eviction runs rarely
MIN_DATABASE_FRACTION = 0.1
MEAN_EVENT_BYTES = 350
MAX_EVICTED_EVENTS = 50_000  # per call, because the store is locked meanwhile
FAULT_INTERVAL_S = 3600.0  # between two faults about labelled data

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class QuotaResult:
    stored_bytes: int
    evicted_event_count: int
    faults: list[str]  # the reasons of the `quota` faults to publish


class QuotaEnforcer:
    def __init__(
        self, data: DataDir, store: EventStore, quota_bytes: int, sensor_names: Iterable[str] = ()
    ) -> None:
        self._data, self._store, self._quota_bytes = data, store, quota_bytes
        self._scanner = FileScanner(data, sensor_names)
        self._event_fault, self._delete_warnings = Latch(), Latch()
        self._unreported_file_count = 0
        self._files_reported_at_s = -math.inf
        self._stored_bytes = self._disk_shortfall_bytes = 0

    def enforce_quota(self) -> QuotaResult:
        """Run one eviction pass. Raise OSError if the data directory cannot be read."""
        owned, quota_bytes = self._scanner.scan_files(), self._quota_bytes
        self._stored_bytes = owned.total_bytes
        self._disk_shortfall_bytes = RESERVE_BYTES - shutil.disk_usage(self._data.root).free
        is_over_quota, event_count = self._stored_bytes > quota_bytes, 0
        if is_over_quota or self._disk_shortfall_bytes > 0:
            target_bytes = quota_bytes - is_over_quota * round(HEADROOM_FRACTION * quota_bytes)
            unlabelled, labelled = self._sort_files(owned)
            self._evict_files(unlabelled, target_bytes)
            floor_bytes = round(MIN_DATABASE_FRACTION * quota_bytes) if labelled else 0
            evictable_bytes = owned.database_bytes - floor_bytes
            if self._stored_bytes > quota_bytes and evictable_bytes > 0:
                excess_bytes = min(self._stored_bytes - target_bytes, evictable_bytes)
                limit = min(excess_bytes // MEAN_EVENT_BYTES + 1, MAX_EVICTED_EVENTS)
                event_count = self._store.evict_events(limit)
                log.debug("Evicted %d events.", event_count)
            # Labelled files make up only for what the events cannot, in this pass or later ones.
            allowed_bytes = quota_bytes + (evictable_bytes if event_count else 0)
            self._evict_files(labelled, allowed_bytes, is_labelled=True)
        return QuotaResult(self._stored_bytes, event_count, self._collect_faults(event_count))

    def _sort_files(self, owned: OwnedFiles) -> tuple[list[OwnedFile], list[OwnedFile]]:
        """Return the unlabelled and the labelled files, both in eviction order."""
        by_age = attrgetter("modified_s", "path")
        try:
            labelled_ids = EventReader(self._data.events).get_labelled_ids()
            exposures = {
                sensor: load_exposures(self._data, sensor)
                for sensor in {recording.sensor for recording in owned.recordings}
            }
            labelled = {clip for clip in owned.clips if clip.path.stem in labelled_ids} | {
                recording.file
                for recording in owned.recordings
                for mark in exposures[recording.sensor]
                if mark.start_s - LEAD_IN_S < recording.end_s and recording.start_s < mark.stop_s
            }
        except VedetteError as error:
            log.debug("Labels are unreadable, so every file counts as labelled: %s", error)
            labelled = {*owned.clips, *(recording.file for recording in owned.recordings)}
        signal_files = [*owned.outputs, *(recording.file for recording in owned.recordings)]
        files = sorted(signal_files, key=by_age) + sorted(owned.clips, key=by_age)
        return (
            [file for file in files if file not in labelled],
            [file for file in files if file in labelled],
        )

    def _evict_files(
        self, files: list[OwnedFile], max_stored_bytes: int, *, is_labelled: bool = False
    ) -> None:
        data_device = self._data.root.stat().st_dev
        for file in files:
            frees_disk = self._disk_shortfall_bytes > 0 and file.device == data_device
            if not frees_disk and self._stored_bytes <= max_stored_bytes:
                continue
            try:
                file.path.unlink(missing_ok=True)
                if file.sidecar:
                    file.sidecar.unlink(missing_ok=True)
            except OSError as error:  # one read-only directory must not stop the quota
                if self._delete_warnings.activate(file.path.parent):
                    log.warning("Cannot evict %s %s.", file.path, describe_storage_error(error))
                continue
            self._stored_bytes -= file.size_bytes
            self._disk_shortfall_bytes -= file.size_bytes if frees_disk else 0
            self._unreported_file_count += is_labelled
            level = logging.WARNING if is_labelled else logging.DEBUG
            log.log(level, "Evicted %s (%d bytes).", file.path, file.size_bytes)

    def _collect_faults(self, event_count: int) -> list[str]:
        faults, now_s = [], time.monotonic()
        if event_count and self._event_fault.activate():
            faults.append(
                "The store has reached quota_mb, so the oldest readings and then events go."
            )
        if self._unreported_file_count and now_s - self._files_reported_at_s >= FAULT_INTERVAL_S:
            faults.append(
                f"Labelled clips or marked recordings were deleted ({self._unreported_file_count}) "
                f"to stay within quota_mb = {self._quota_bytes / 1e6:g} and keep "
                f"{RESERVE_BYTES / 1e6:g} MB of the disk free: save the others with "
                "`edge-ctl export set`, and raise quota_mb or free disk space."
            )
            self._unreported_file_count, self._files_reported_at_s = 0, now_s
        return faults
