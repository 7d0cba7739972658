"""The `[updates]` table of a config."""

from typing import Annotated

import msgspec

from vedette_hw.util.paths import InputFile, OtherPath

DEFAULT_CHANNEL = "default"
CHANNEL_PATTERN = r"\A[A-Za-z0-9][A-Za-z0-9_.-]{0,63}\Z"

_CHANNEL_RULE = "an update channel is up to 64 ASCII letters, digits, '.', '-' or '_'"
ChannelName = Annotated[str, msgspec.Meta(pattern=CHANNEL_PATTERN, description=_CHANNEL_RULE)]
Seconds = Annotated[float, msgspec.Meta(ge=0, lt=1e8)]
Period = Annotated[float, msgspec.Meta(gt=0, lt=1e8)]


class UpdateSettings(msgspec.Struct, frozen=True, kw_only=True):
    repository: OtherPath | None = None  # a URL or a directory; if None, the box does not poll
    root: InputFile | None = None
    channel: ChannelName = DEFAULT_CHANNEL
    sensor_channels: dict[str, ChannelName] = {}
    interval_s: Period = 3600
    deadline_s: Period = 900  # for all downloads of one attempt
    probation_s: Seconds = 3600
    shadow_s: Seconds = 0
    min_agreement: Annotated[float, msgspec.Meta(ge=0, le=1)] = 0

    def get_channel(self, sensor: str) -> str:
        return self.sensor_channels.get(sensor, self.channel)
