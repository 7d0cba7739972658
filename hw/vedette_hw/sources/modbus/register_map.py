"""The config's `[modbus]` table: which registers to read, and how to decode them."""

import math
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from vedette_hw.errors import InputError
from vedette_hw.signal import normalize_channel_name
from vedette_hw.util.config import read_settings

_MAX_REGISTERS_PER_READ = 125
_MAX_CHANNELS = 256
_REGISTER_COUNT = 1 << 16
_FORMATS = {"uint16": ">H", "int16": ">h", "uint32": ">I", "int32": ">i", "float32": ">f"}

type _Address = Annotated[int, Meta(ge=1, le=255)]  # 0 is the broadcast address, which has no reply
type _Function = Literal[3, 4]


class Channel(Struct):
    register: Annotated[int, Meta(ge=0, lt=_REGISTER_COUNT)]
    type: Literal["uint16", "int16", "uint32", "int32", "float32"] = "uint16"
    word_order: Literal["big", "little"] = "big"
    scale: float = 1.0
    offset: float = 0.0
    address: _Address | None = None
    function: _Function | None = None

    @property
    def end(self) -> int:
        return self.register + struct.calcsize(_FORMATS[self.type]) // 2

    def decode_value(self, words: Sequence[int]) -> float:
        ordered = words if self.word_order == "big" else words[::-1]
        [raw] = struct.unpack(_FORMATS[self.type], struct.pack(f">{len(words)}H", *ordered))
        value = float(f"{raw * self.scale + self.offset:.12g}")  # 27.3, not 27.300000000000004
        return value if math.isfinite(value) else math.nan


class RegisterMap(Struct):
    channels: Annotated[dict[str, Channel], Meta(min_length=1, max_length=_MAX_CHANNELS)]
    address: _Address = 1
    function: _Function = 3
    timeout_s: Annotated[float, Meta(gt=0, le=10)] = 0.5
    parity: Literal["none", "even", "odd"] = "none"
    stop_bits: Literal[1, 2] = 1
    echo: bool = False


@dataclass
class Request:
    address: int
    function: int
    start: int
    end: int
    channels: dict[str, Channel]

    def decode_values(self, words: Sequence[int]) -> dict[str, float]:
        return {
            name: channel.decode_value(
                words[channel.register - self.start : channel.end - self.start]
            )
            for name, channel in self.channels.items()
        }


def read_register_map(table: Mapping[str, Any] | None) -> RegisterMap:
    if not table:
        raise InputError(
            "modbus needs a register map: give the config a [modbus.channels] table, with lines "
            "such as co2_ppm = { register = 5 }."
        )
    registers = read_settings(table, RegisterMap, "[modbus]")
    if len(set(map(normalize_channel_name, registers.channels))) < len(registers.channels):
        raise InputError("Two channels in [modbus] differ only in letter case: rename one.")
    for name, channel in registers.channels.items():
        if channel.end > _REGISTER_COUNT:
            raise InputError(
                f"{name} in [modbus] is a {channel.type} at register {channel.register}, which "
                f"runs past the last register, {_REGISTER_COUNT - 1}: check its type."
            )
        if not channel.scale or not math.isfinite(channel.scale + channel.offset):
            raise InputError(
                f"{name} in [modbus] has scale={channel.scale} and offset={channel.offset}: "
                "both must be finite, and scale must not be 0."
            )
    return registers


def build_requests(registers: RegisterMap) -> list[Request]:
    """Merge adjacent registers into one request. Many devices reject reads of unmapped ones."""
    channel_requests = [
        Request(
            channel.address or registers.address,
            channel.function or registers.function,
            channel.register,
            channel.end,
            {name: channel},
        )
        for name, channel in registers.channels.items()
    ]
    requests: list[Request] = []
    for channel_request in sorted(channel_requests, key=attrgetter("address", "function", "start")):
        if requests and _can_merge(requests[-1], channel_request):
            requests[-1].end = max(requests[-1].end, channel_request.end)
            requests[-1].channels |= channel_request.channels
        else:
            requests.append(channel_request)
    return requests


def _can_merge(request: Request, next_request: Request) -> bool:
    return (
        (request.address, request.function) == (next_request.address, next_request.function)
        and next_request.start <= request.end
        and next_request.end - request.start <= _MAX_REGISTERS_PER_READ
    )
