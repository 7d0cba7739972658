"""Publish a fault when a live box's stdout or stderr is closed, or is not being read."""

from collections.abc import Iterable
from contextlib import AbstractContextManager

from vedette_edge.sinks.stdio import QueuedStream
from vedette_edge.station.box import Box
from vedette_edge.station.periodic import run_periodic_task
from vedette_hw.util.latch import Latch

CHECK_INTERVAL_S = 1.0
MAX_BLOCKED_S = 5.0


def run_stdio_monitor(box: Box, streams: Iterable[QueuedStream]) -> AbstractContextManager[None]:
    distinct_streams, latch = dict.fromkeys(streams), Latch()

    def check_streams() -> None:
        for stream in distinct_streams:
            if cause := _describe_failure(stream):
                if latch.activate(stream):
                    reason = f"{stream.name} {cause}. Monitoring and the other outputs continue."
                    box.publish_fault("output", reason, stream.name, is_lasting=True)
            elif not stream.count_queued_lines():  # a reader that is still behind has not recovered
                latch.clear(stream)
                box.publish_recovery("output", f"{stream.name} is being read.", stream.name)

    return run_periodic_task(box.service_monitor, "stdio", check_streams, CHECK_INTERVAL_S)


def _describe_failure(stream: QueuedStream) -> str | None:
    if error := stream.error:
        return f"cannot be written ({error.strerror})"
    if stream.blocked_s > MAX_BLOCKED_S:
        return f"has not been read for {MAX_BLOCKED_S:g} s"
    return "is read too slowly, so lines are dropped" if stream.is_full else None
