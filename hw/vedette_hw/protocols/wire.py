"""The plug-in interface of wire protocols, which are registered under `vedette.protocols`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from vedette_hw.errors import InputError
from vedette_hw.signal import Chunk, Floats, SignalSpec
from vedette_hw.util.plugins import list_plugins, load_plugin

# Request-response protocols have no decoder. Each selects the `SourceDriver` of the same name.
POLLED_PROTOCOLS = ("modbus",)


@dataclass(frozen=True, eq=False)
class Block:
    """Decoded rows that have no sample times yet. A time column is still among the values."""

    values: Floats  # (rows, columns), at least one row
    names: tuple[str, ...] | None = None
    held_rows: int = 0  # leading rows from earlier `feed` calls, buffered until confirmed
    lost_rows: int = 0  # rows missing before this block, according to the sensor's counter


class Decoder(Protocol):
    """Converts bytes to rows, without I/O. The rows do not depend on how the bytes are split."""

    rejects: int  # the count of lines, frames or values that could not be decoded

    def feed(self, data: bytes) -> list[Block]:
        """Return the rows that `data` completes. Invalid bytes are counted, and never raise."""

    def finish(self) -> list[Block]:
        """Return the buffered rows at the end of a file, whose last frame is complete."""

    def resync(self, reopened: bool) -> None:
        """Discard a partial frame after data loss. If `reopened`, input may start in mid-frame."""


@dataclass(frozen=True)
class WireProtocol:
    """The byte format of a serial sensor.

    Attributes:
        name: The name in `--protocol` and in the health.
        bauds: The baud rates to try, most likely first.
        decoder: Creates a `Decoder` for one stream.
        encode: Converts a chunk to the sensor's bytes, for `edge-sim`. Raises `InputError` if the
            format cannot represent the chunk.
        greeting: Returns the bytes that a simulated sensor sends first to each new reader.
        identifies: Takes the rows decoded so far, and returns True if only this sensor can have
            sent them. None for a generic format.
        nominal_rate_hz: The sensor's sample rate, if it is fixed.
        unit: The unit of the decoded values, if known.
        application: The application to start when no model is installed.
        counts_per_pa: The sensitivity, if the decoder converts counts to pascals.
        must_be_named: Excludes the protocol from detection, since other boards send the same.
        prompt: A command that starts a silent sensor. Sent only if the user named the protocol.
    """

    name: str
    bauds: tuple[int, ...]
    decoder: Callable[[], Decoder]
    encode: Callable[[Chunk], bytes]
    greeting: Callable[[SignalSpec], bytes] = lambda _spec: b""
    identifies: Callable[[Floats], bool] | None = None
    nominal_rate_hz: float | None = None
    unit: str | None = None
    application: str | None = None
    counts_per_pa: float | None = None
    must_be_named: bool = False
    prompt: bytes = b""


def list_protocols() -> list[str]:
    """List the names that `--protocol` accepts: wire protocols and polled ones."""
    return sorted({*list_plugins("protocol"), *POLLED_PROTOCOLS})


def load_wire_protocol(name: str) -> WireProtocol:
    """Raises `InputError` if `name` is unknown, or is a polled protocol."""
    if name.lower() in POLLED_PROTOCOLS:
        raise InputError(
            f"{name} is polled, so it cannot be captured or played: use it with --device, "
            "or choose --protocol lines."
        )
    protocol: WireProtocol = load_plugin("protocol", name)
    return protocol


def get_first_channel_pa(chunk: Chunk) -> Floats | None:
    """Return the first channel if it is known to be in pascals, and otherwise None."""
    is_pascals = chunk.spec.unit == "Pa" or chunk.spec.channels[0].lower().endswith("_pa")
    return chunk.samples[:, 0] if is_pascals else None
