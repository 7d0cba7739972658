"""What each wrapper adds. `tests/hw/sources/test_contract.py` checks what they must preserve."""

from types import SimpleNamespace

import numpy as np

from vedette_edge.station import source_wrappers
from vedette_edge.station.source_wrappers import DowntimeGapSource, RetryingSource
from vedette_hw.errors import InputError
from vedette_hw.signal import Fault, Gap, SignalSpec, counted_chunk

CHUNK = counted_chunk(SignalSpec(("a",), 1.0), np.zeros((3, 1)), 100.0)
DOWNTIME = Gap(40.0, 100.0, "the box was not running")


def create_source(read_items=(), close_items=()):
    return SimpleNamespace(
        can_wait=True, read=lambda: list(read_items), close=lambda: list(close_items)
    )


def test_downtime_gap_precedes_only_first_chunk():
    fault = Fault(99.0, "channels", "renamed")
    source = DowntimeGapSource(create_source([fault, CHUNK]), 40.0)
    assert source.read() == [fault, DOWNTIME, CHUNK]
    assert source.read() == [fault, CHUNK]


def test_downtime_gap_precedes_chunk_returned_by_close():
    source = DowntimeGapSource(create_source(close_items=[CHUNK]), 40.0)
    assert source.read() + source.close() == [DOWNTIME, CHUNK]


def test_retrying_source_reports_once_and_takes_can_wait_from_opened_source(monkeypatch):
    def open_source():
        if next(failures):
            raise InputError("still missing")
        return create_source([CHUNK])

    monkeypatch.setattr(source_wrappers, "RETRY_S", 0)
    monkeypatch.setattr(source_wrappers, "_READ_INTERVAL_S", 0)
    failures = iter([True, True, False])
    source = DowntimeGapSource(RetryingSource("incoming", open_source, "missing"), 40.0)
    [fault] = source.read() + source.read()
    assert (fault.what, fault.reason) == ("unplugged", "missing")
    assert (source.can_wait, source.get_health().state) == (False, "unplugged")
    assert source.read() + source.read() == [DOWNTIME, CHUNK]
    assert source.can_wait
