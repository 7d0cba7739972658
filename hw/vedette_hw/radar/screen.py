"""The `screen://` source: capture a radar client that exports no files."""

import logging
import re
import time
import zlib

import mss
import numpy as np

from vedette_hw.errors import InputError
from vedette_hw.radar.pictures.conversion import convert_picture
from vedette_hw.radar.pictures.decoding import Picture, Pixels
from vedette_hw.radar.pictures.profile import ProfileSet
from vedette_hw.radar.sweep import Sweep
from vedette_hw.signal import Fault, Gap, Item
from vedette_hw.source import SourceDriver, SourceHealth, SourceOptions

CAPTURE_INTERVAL_S = 1.0
MAX_UNSTABLE_CAPTURES = 10  # a display that draws ray by ray never stops changing
_MAX_WAIT_S = 0.25
_URL_PATTERN = re.compile(
    r"screen://(?:([1-9]\d{0,4})x([1-9]\d{0,4})(?:\+(\d{1,5})\+(\d{1,5}))?)?(?:/(:\d+(?:\.\d+)?))?"
)

log = logging.getLogger(__name__)


class ScreenSource:
    """Emits a sweep when its echo or its printed numbers have changed and are stable again."""

    can_wait = False

    def __init__(self, device: str, options: SourceOptions) -> None:
        match = _URL_PATTERN.fullmatch(device)
        if not match:
            raise InputError(
                f"{device} names no region: write screen://WIDTHxHEIGHT+LEFT+TOP, "
                "or screen:// for the whole screen."
            )
        self._device, self._display = device, match[5]
        sizes = (int(number or 0) for number in match.groups()[:4])
        self._region = dict(zip(("width", "height", "left", "top"), sizes, strict=True))
        self._profiles = ProfileSet(options.tables.get("radar", {}))
        self._captured_digest: int | None = None
        self._emitted_digest: int | None = None
        self._outage_start_s: float | None = None
        self._next_capture_at_s = 0.0
        self._unstable_capture_count = self._sweep_count = 0
        pixels = self._capture_region()
        profile = self._profiles.user_profile
        if not profile or profile.size != pixels.shape[1::-1]:
            # A missing profile or a wrong size is permanent, so raise its error now.
            convert_picture(Picture(pixels), self._profiles, device, 0.0)

    def read(self) -> list[Item]:
        if (wait_s := self._next_capture_at_s - time.monotonic()) > 0:
            time.sleep(min(wait_s, _MAX_WAIT_S))
            return []
        self._next_capture_at_s = time.monotonic() + CAPTURE_INTERVAL_S
        try:
            pixels = self._capture_region()
            if (pixels == pixels[0, 0]).all():
                raise InputError(f"{self._device} is blank: turn off the screen saver.")
            sweep = convert_picture(Picture(pixels), self._profiles, self._device, time.time())
        except InputError as error:
            if self._outage_start_s is not None:
                return []
            self._outage_start_s = time.time()
            return [Fault(self._outage_start_s, "unplugged", str(error))]
        return [*self.close(), *([sweep.to_chunk()] if self._should_emit(sweep) else [])]

    def close(self) -> list[Item]:
        start_s, self._outage_start_s = self._outage_start_s, None
        return [] if start_s is None else [Gap(start_s, time.time(), "unplugged")]

    def get_health(self) -> SourceHealth:
        state = "running" if self._outage_start_s is None else "unplugged"
        return SourceHealth(self._device, state, "screen", samples=self._sweep_count)

    def _should_emit(self, sweep: Sweep) -> bool:
        parts = (sweep.dbz, sweep.elevation_text, sweep.range_text)
        digest = zlib.crc32(b"".join(part.tobytes() for part in parts if part is not None))
        is_stable, self._captured_digest = digest == self._captured_digest, digest
        if digest == self._emitted_digest:
            self._unstable_capture_count = 0
            return False
        self._unstable_capture_count += 1
        if not is_stable and self._unstable_capture_count < MAX_UNSTABLE_CAPTURES:
            log.debug("%s is changing (capture %d).", self._device, self._unstable_capture_count)
            return False
        self._emitted_digest, self._unstable_capture_count = digest, 0
        self._sweep_count += 1
        return True

    def _capture_region(self) -> Pixels:
        """Connect for each capture, in order to survive a restart of the X server."""
        try:
            with mss.MSS(display=self._display) if self._display else mss.MSS() as screen:
                monitor = screen.monitors[0]
                region = self._region if self._region["width"] else monitor
                if any(
                    region[start] + region[length] > monitor[start] + monitor[length]
                    for start, length in (("left", "width"), ("top", "height"))
                ):
                    raise InputError(
                        f"{self._device} goes past the screen's {monitor['width']} x "
                        f"{monitor['height']} pixels: give a region inside it."
                    )
                return np.asarray(screen.grab(region))[..., 2::-1]
        except mss.ScreenShotError as error:
            raise InputError(
                f"{self._device} cannot be captured ({str(error).rstrip('.')}): run inside the "
                "desktop's X11 session, or add its display, as in screen://800x600+0+0/:0."
            ) from error


DRIVER = SourceDriver(ScreenSource, has_channels=False)
