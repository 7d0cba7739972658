import os
from types import SimpleNamespace

import pytest

from outputs_support import get_fault_reasons, open_bare_box
from support import wait_until
from vedette_edge.services import stdio_monitor
from vedette_edge.sinks import stdio

LINES = [f"{number:099}\n".encode() for number in range(3000)]


@pytest.fixture
def pipe():
    read_descriptor, write_descriptor = os.pipe()
    stream = stdio.QueuedStream(write_descriptor, "stdout")
    with os.fdopen(read_descriptor, "rb") as reader:
        yield SimpleNamespace(reader=reader, stream=stream)
    assert stream.wait_until_drained(60)
    os.close(write_descriptor)


@pytest.mark.parametrize("is_blocking", [True, False])
def test_writes_return_while_pipe_is_full_and_arrive_in_order(pipe, is_blocking):
    os.set_blocking(pipe.stream.fileno(), is_blocking)
    pipe.stream.writelines(LINES)
    wait_until(lambda: pipe.stream.blocked_s > 0.1)
    assert [pipe.reader.readline() for _ in LINES] == LINES


def test_full_queue_drops_whole_lines_and_counts_them(pipe, monkeypatch):
    monkeypatch.setattr(stdio, "MAX_QUEUED_BYTES", 1000)
    pipe.stream.writelines(LINES)
    assert pipe.stream.dropped_line_count > 2000
    received = [pipe.reader.readline() for _ in range(len(LINES) - pipe.stream.dropped_line_count)]
    assert received == sorted(set(received) & set(LINES))
    assert pipe.stream.wait_until_drained(60)


def test_blocked_stream_publishes_one_fault_until_it_recovers(pipe, tmp_path, monkeypatch):
    monkeypatch.setattr(stdio_monitor, "CHECK_INTERVAL_S", 0.01)
    monkeypatch.setattr(stdio_monitor, "MAX_BLOCKED_S", 0.05)
    with (
        open_bare_box(tmp_path) as box,
        stdio_monitor.run_stdio_monitor(box, [pipe.stream, pipe.stream]),
    ):
        pipe.stream.writelines(LINES)
        wait_until(lambda: pipe.stream.blocked_s > 0.3 and get_fault_reasons(box))
    (reason,) = get_fault_reasons(box)
    assert reason.startswith("stdout has not been read for 0.05 s.")
