"""Persistent storage of one sensor's installed models.

Bundle files are immutable and named by their SHA-256 digest. Each transition is one atomic rename
of `slot.json`, which also holds the transition's `update` event, so a power cut cannot separate
the two.
"""

import errno
import hashlib
import logging
import os
import re
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Concatenate

import msgspec

from vedette_edge.bundle import Bundle, load_bundle, pack_bundle
from vedette_edge.models.lifecycle import (
    SLOT_FORMAT,
    InstalledModel,
    PendingUpdateEvent,
    SlotState,
)
from vedette_hw.util.files import lock_directory, sync_path, write_durably
from vedette_hw.util.versioned import decode_versioned

type Transition[**P] = Callable[Concatenate[SlotState, P], SlotState]

# No other file in the directory is ever deleted.
_BUNDLE_NAME = re.compile(r"[0-9a-f]{64}\.bundle")
_TEMPORARY_NAME = re.compile(rf"\.({_BUNDLE_NAME.pattern}|slot\.json)\.\d+\.part")

log = logging.getLogger(__name__)


class ModelSlot:
    """The directory `models/SENSOR`. It is safe across threads and processes."""

    def __init__(self, data_dir: Path, sensor: str) -> None:
        self.directory = data_dir / "models" / sensor
        self._state_path = self.directory / "slot.json"
        self._buffered: dict[bytes, bytes] = {}  # the file's content -> its unsaved replacement

    def read_state(self) -> SlotState:
        """Return the state, or an empty one with a `lost` event if the file is corrupt.

        Raises:
            NewerFormatError: A newer release wrote the file.
        """
        content = self._read_state_bytes()
        content = self._buffered.get(content, content)
        try:
            return decode_versioned(content, SlotState, SLOT_FORMAT, self._state_path)
        except msgspec.DecodeError as error:
            # The next transition replaces the file, so an update can still repair the box.
            reason = f"{self._state_path} is damaged ({error}): give --model, or take an update."
            fields = {"what": "lost", "model": None, "release": None, "reason": reason}
            event_id = uuid.uuid5(uuid.NAMESPACE_URL, reason).hex
            return SlotState(pending_events=(PendingUpdateEvent(id=event_id, fields=fields),))

    def apply[**P](self, transition: Transition[P], *args: P.args, **kwargs: P.kwargs) -> SlotState:
        """Persist and return `transition(state, *args, **kwargs)`, holding the slot's lock.

        Bundle files that the new state does not reference are deleted.

        Raises:
            OSError: The state cannot be written.
        """
        with lock_directory(self.directory):
            state = transition(self.read_state(), *args, **kwargs)
            self._write_state(state)
        return state

    def apply_or_buffer[**P](
        self, transition: Transition[P], *args: P.args, **kwargs: P.kwargs
    ) -> SlotState:
        """Like `apply`, but a state that cannot be written stays in effect for this object."""
        with lock_directory(self.directory):
            state = transition(self.read_state(), *args, **kwargs)
            try:
                self._write_state(state)
            except OSError as error:
                log.debug("Cannot write %s (%s); buffering it.", self._state_path, error)
                self._buffered = {self._read_state_bytes(): msgspec.json.encode(state)}
        return state

    def read_active_title(self) -> str | None:
        return self.read_state().active.title

    def load_active_bundle(self) -> Bundle | None:
        return self.load_bundle(self.read_state().active)

    def load_bundle(self, model: InstalledModel) -> Bundle | None:
        return load_bundle(self.get_bundle_path(model.digest)) if model.digest else None

    def get_bundle_path(self, digest: str) -> Path:
        return self.directory / f"{digest}.bundle"

    def save_bundle(self, bundle: Bundle) -> InstalledModel:
        """Write a bundle file. Call it inside the transition that references the file."""
        content = pack_bundle(bundle)
        path = self.get_bundle_path(digest := hashlib.sha256(content).hexdigest())
        if not path.exists() or path.read_bytes() != content:
            write_durably(path, content)
        return InstalledModel(digest, bundle.title, bundle.manifest.application)

    def move_bundle_file(self, source: Path, digest: str) -> None:
        """Like `save_bundle`, for a file on the same file system."""
        sync_path(source)
        source.replace(self.get_bundle_path(digest))
        sync_path(self.directory)
        sync_path(self.directory.parent)

    def _read_state_bytes(self) -> bytes:
        try:
            return self._state_path.read_bytes()
        except FileNotFoundError:
            return msgspec.json.encode(SlotState())

    def _write_state(self, state: SlotState) -> None:
        content, paths = msgspec.json.encode(state), list(self.directory.iterdir())
        bundle_paths = [path for path in paths if _BUNDLE_NAME.fullmatch(path.name)]
        obsolete = [path for path in bundle_paths if not state.find_model(path.stem)]
        try:
            if content != self._read_state_bytes():
                write_durably(self._state_path, content)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT) or not obsolete:
                raise
            self._recycle_as_state_file(obsolete.pop(), content)
        self._buffered = {}
        for path in obsolete + [path for path in paths if _TEMPORARY_NAME.fullmatch(path.name)]:
            path.unlink(missing_ok=True)

    def _recycle_as_state_file(self, obsolete_bundle: Path, content: bytes) -> None:
        """Write the state into blocks that are already allocated, so a full disk can roll back.

        A power cut before the rename leaves that bundle corrupt, and the next start rejects it.
        """
        with obsolete_bundle.open("r+b") as file:
            file.write(content)
            file.truncate()
            os.fsync(file.fileno())
        obsolete_bundle.replace(self._state_path)
        sync_path(self.directory)
