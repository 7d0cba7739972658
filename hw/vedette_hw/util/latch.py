"""Report a persistent condition once, instead of at every occurrence."""

from collections.abc import Hashable


class Latch:
    """Tracks active conditions by key. A latch for a single condition needs no key."""

    def __init__(self) -> None:
        self._active_keys: set[Hashable] = set()

    def activate(self, key: Hashable = None) -> bool:
        """Return True if the condition was not active, and so has to be reported now."""
        is_new = key not in self._active_keys
        self._active_keys.add(key)
        return is_new

    def clear(self, key: Hashable = None) -> bool:
        """Return True if the condition was active."""
        was_active = key in self._active_keys
        self._active_keys.discard(key)
        return was_active

    def reset(self) -> None:
        """Clear the conditions of all keys."""
        self._active_keys.clear()

    def is_active(self, key: Hashable = None) -> bool:
        return key in self._active_keys
