"""Pure transitions of a release channel."""

from msgspec.structs import replace

from vedette_edge.updates.channel import Channel, Release
from vedette_hw.errors import InputError

MAX_RELEASE_HISTORY = 20


def publish_release(channel: Channel, release: Release, percent: float) -> Channel:
    earlier = channel.earlier
    if channel.release and channel.percent == 100 and not channel.halted:
        earlier = (*earlier, channel.release)
    earlier = tuple(previous for previous in earlier if previous.digest != release.digest)
    return Channel(
        release=release,
        percent=percent,
        earlier=earlier[-MAX_RELEASE_HISTORY:],
        withdrawn=tuple(digest for digest in channel.withdrawn if digest != release.digest),
    )


def promote_release(channel: Channel, percent: float) -> Channel:
    require_release(channel)
    return replace(channel, percent=percent, halted=False)


def halt_release(channel: Channel) -> Channel:
    require_release(channel)
    return replace(channel, halted=True)


def revert_release(channel: Channel) -> Channel:
    return Channel(
        withdrawn=(*channel.withdrawn, require_release(channel).digest)[-MAX_RELEASE_HISTORY:],
        release=channel.earlier[-1] if channel.earlier else None,
        earlier=channel.earlier[:-1],
    )


def require_release(channel: Channel) -> Release:
    if channel.release is None:
        raise InputError("The channel has no release: publish one, or check --channel.")
    return channel.release


def describe_channel(name: str, channel: Channel) -> str:
    if channel.release is None:
        return f"Channel {name} has no release; boxes go back to what they ran before."
    state = "is halted at" if channel.halted else "goes to"
    return f"On channel {name}, {channel.release.title} {state} {channel.percent:g}% of the boxes."
