"""Identify the columns of a block as named channels and an optional time column."""

from dataclasses import dataclass

from vedette_hw.protocols.wire import Block
from vedette_hw.signal import make_channel_names, normalize_channel_name
from vedette_hw.timing.time_column import find_time_column


@dataclass(frozen=True)
class Columns:
    channels: tuple[str, ...]
    time_index: int | None = None
    time_name: str = ""
    error: str | None = None  # why the user's names could not be used


def resolve_columns(block: Block, channel_names: tuple[str, ...] | None) -> Columns:
    """Use the block's names, unless `channel_names` is given and shares none of them."""
    width = block.values.shape[1]
    names, error = block.names or make_channel_names(width), None
    block_names = set(map(normalize_channel_name, block.names or ()))
    if channel_names and block_names.isdisjoint(map(normalize_channel_name, channel_names)):
        index = find_time_column(names)
        if len(channel_names) == width:
            names = channel_names
        elif index is not None and len(channel_names) == width - 1:
            names = (*channel_names[:index], names[index], *channel_names[index:])
        else:
            error = (
                f"--channels gives {len(channel_names)} names but the stream's rows are "
                f"{width} wide: give one name for each column."
            )
    index = find_time_column(names) if width > 1 else None
    if index is None:
        return Columns(names, error=error)
    return Columns(names[:index] + names[index + 1 :], index, names[index], error)
