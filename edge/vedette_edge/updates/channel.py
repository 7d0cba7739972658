"""The channel file, which the publisher signs and boxes read, and the update errors."""

import hashlib
from typing import Annotated

import msgspec

from vedette_edge.models.lifecycle import UpdateError
from vedette_hw.util.versioned import NewerFormatError, decode_versioned

CHANNEL_FORMAT = 1
SIGNED_AT = "signed_at_s"  # a custom field in the TUF root and timestamp metadata


class ReportedError(UpdateError):
    """A refusal for which an `update` event has already been queued."""


class UnreachableError(UpdateError):
    """A network failure, which says nothing about the release."""


class Release(msgspec.Struct, frozen=True):
    digest: Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{64}\Z")]
    length: int
    title: str

    @property
    def path(self) -> str:
        return f"targets/{self.digest}.bundle"


class Channel(msgspec.Struct, frozen=True, kw_only=True):
    format: int = CHANNEL_FORMAT
    release: Release | None = None
    percent: float = 100  # of boxes that install `release`
    halted: bool = False  # no further box installs it
    earlier: tuple[Release, ...] = ()  # fully rolled out; the remaining boxes install the last
    withdrawn: tuple[str, ...] = ()  # digests that boxes must stop running

    def select_release(self, box: str, running_digest: str | None) -> Release | None:
        if self.release and (
            running_digest == self.release.digest
            or (compute_rollout_rank(box) < self.percent and not self.halted)
        ):
            return self.release
        return self.earlier[-1] if self.earlier else None


def compute_rollout_rank(box: str) -> float:
    """Hash a box name to [0, 100), so that the same boxes get every release first."""
    return 100 * int.from_bytes(hashlib.sha256(box.encode()).digest()[:6], "big") / 2**48


def get_channel_path(name: str) -> str:
    return f"{name}.channel.json"


def parse_channel(content: bytes) -> Channel:
    try:
        return decode_versioned(content, Channel, CHANNEL_FORMAT, "the repository")
    except NewerFormatError as error:
        raise UpdateError(str(error)) from error
    except msgspec.DecodeError as error:
        raise UpdateError(f"The repository's channel cannot be read ({error}).") from error
