"""Wait for the header of a board that was already running when its port was opened."""

from vedette_edge.bundle import Bundle
from vedette_hw.signal import Chunk, Fault, Item, make_channel_names

MAX_BUFFERED_ROWS = 20  # the reference sketch repeats its header every ten rows


class LateHeaderBuffer:
    """Buffers a stream's first unnamed rows if the model selects its channels by name."""

    def __init__(self) -> None:
        self._buffered: list[Item] = []
        self._is_passthrough = False

    def push(self, item: Item, bundle: Bundle | None) -> list[Item]:
        if self._is_passthrough or (isinstance(item, Fault) and item.what != "channels"):
            return [item]
        if not isinstance(item, Chunk):
            self._buffered += [item] if self._buffered else []
            return [] if self._buffered else [item]
        channels = item.spec.channels
        required = set(bundle.manifest.input.channels or ()) if bundle else set()
        if channels != make_channel_names(len(channels)) or required <= set(channels):
            self._buffered.clear()  # the rows before the header, and the fault for the new names
            self._is_passthrough = True
            return [item]
        self._buffered.append(item)
        row_count = sum(len(chunk) for chunk in self._buffered if isinstance(chunk, Chunk))
        return self.flush() if row_count >= MAX_BUFFERED_ROWS else []

    def flush(self) -> list[Item]:
        items, self._buffered, self._is_passthrough = self._buffered, [], True
        return items
