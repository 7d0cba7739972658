import numpy as np
import pytest

from live_sources import select_items
from vedette_hw.errors import InputError
from vedette_hw.protocols import decode_capture, infra20, lines
from vedette_hw.protocols.timeline import Timeline
from vedette_hw.protocols.wire import Block
from vedette_hw.signal import Chunk, Fault, Gap, join_chunks
from vedette_hw.source import SourceOptions
from vedette_hw.timing.clock import ClockReading

BOOT_S = 1.8e9


def create_reading(time_s, step_s=0.0):
    return ClockReading(BOOT_S + time_s + step_s, time_s)


def join_monotonic(items):
    chunk = join_chunks(select_items(Chunk, items))
    assert (np.diff(chunk.times_s) > 0).all()
    return chunk


def simulate_arrivals(
    timeline, true_s, step_s=lambda _: 0.0, ticks=None, name="millis", read_s=0.2
):
    """Deliver the samples of the times `true_s` in batches with random latency, like a port."""
    jitter = np.random.default_rng(0)
    items, sent_count, now_s = [], 0, 0.0
    while sent_count < len(true_s):
        now_s += (read_s if timeline.rate_hz else 0.01) + jitter.exponential(0.002)
        if (due_count := np.searchsorted(true_s, now_s)) > sent_count:
            block = Block(np.arange(sent_count, due_count, dtype=float)[:, None])
            if ticks is not None:
                block = Block(
                    np.column_stack([ticks[sent_count:due_count], block.values]), (name, "x")
                )
            items += timeline.add(block, create_reading(now_s, step_s(now_s)))
            sent_count = due_count
    return items + timeline.close(create_reading(now_s))


def create_timeline(protocol=lines, **options):
    return Timeline(protocol.PROTOCOL, SourceOptions(**options))


def test_stated_rate_counts_from_first_arrival_minus_backlog():
    timeline = create_timeline(rate_hz=10, backlog_s=60)
    items = [
        item for t in (5, 5.1) for item in timeline.add(Block(np.ones((500, 1))), create_reading(t))
    ]
    np.testing.assert_array_equal(join_monotonic(items).times_s, BOOT_S - 55 + np.arange(1000) / 10)
    items = timeline.begin_outage("stalled") + timeline.begin_outage("unplugged")
    gap, chunk = items + timeline.add(Block(np.ones((1, 1))), create_reading(25.1))
    assert (gap.start_s - BOOT_S, gap.end_s - BOOT_S) == pytest.approx((44.9, 64.9))
    assert chunk.times_s[0] == gap.end_s


@pytest.mark.parametrize("rate_hz", [0.05, 1, 2, 51.43, 1000])
@pytest.mark.parametrize("buffered", [0, 300])
def test_rate_is_measured_without_dropping_samples(rate_hz, buffered):
    true_s = np.arange(-buffered, 8 + 4 * rate_hz) / rate_hz
    arrivals_s = np.maximum(true_s, np.minimum(np.arange(len(true_s)), buffered) * 2e-4)
    chunk = join_monotonic(simulate_arrivals(create_timeline(), arrivals_s))
    assert chunk.spec.rate_hz == pytest.approx(rate_hz, rel=0.01)
    assert chunk.samples[:, 0].tolist() == list(range(len(true_s)))
    assert chunk.times_s[-1] - BOOT_S == pytest.approx(true_s[-1], abs=0.2)


def test_rate_is_measured_across_batched_arrivals():
    arrivals_s = np.repeat(np.arange(8) * 3.0, 300) + np.tile(np.arange(300) * 1e-3, 8)
    assert join_monotonic(
        simulate_arrivals(create_timeline(), arrivals_s)
    ).spec.rate_hz == pytest.approx(100, rel=0.01)


@pytest.mark.parametrize(("true_hz", "timed_hz"), [(51.43, 51.43), (500, 50)])
def test_measured_rate_replaces_nominal_only_within_tolerance(true_hz, timed_hz):
    chunk = join_monotonic(
        simulate_arrivals(create_timeline(infra20), np.arange(4 * true_hz) / true_hz)
    )
    assert chunk.spec.rate_hz == pytest.approx(timed_hz, rel=0.005)


@pytest.mark.parametrize("has_column", [False, True])
def test_times_track_host_clock_under_board_drift(has_column):
    count = np.arange(72_000)
    true_s = np.cumsum(0.1 * (1.004 + 0.002 * np.sin(count / 5000)))
    items = simulate_arrivals(
        create_timeline(), true_s, ticks=count * 100.0 if has_column else None
    )
    assert np.abs(join_monotonic(items).times_s - BOOT_S - true_s).max() < 0.15
    assert np.diff(join_monotonic(items).times_s) == pytest.approx(0.1, rel=0.02)
    assert len({chunk.spec for chunk in items}) == 1


@pytest.mark.parametrize("step_s", [86_400, -100])
def test_times_follow_host_clock_step_monotonically(step_s):
    true_s = np.arange(8000) / 10
    items = simulate_arrivals(create_timeline(), true_s, lambda now_s: step_s * (now_s > 50))
    assert join_monotonic(items).times_s[-1] - BOOT_S - step_s == pytest.approx(true_s[-1], abs=0.1)
    assert [fault.what for fault in select_items(Fault, items)] == ["clock"]


@pytest.mark.parametrize(("lost_s", "period_s"), [(4, 0.1), (0, 0.2)])
def test_sample_loss_or_slowdown_gives_one_gap(lost_s, period_s):
    true_s = np.concatenate([np.arange(1000) / 10, 100 + lost_s + np.arange(4000) * period_s])
    items = simulate_arrivals(create_timeline(), true_s)
    assert join_monotonic(items).times_s[-1] - BOOT_S == pytest.approx(true_s[-1], abs=0.15)
    assert len(select_items(Gap, items)) == 1


@pytest.mark.parametrize(
    ("change", "gaps_s"),
    [
        (lambda ticks: (ticks + 2**32 - 4000) % 2**32, []),
        (lambda ticks: np.where(ticks == 4000, 40, ticks), []),
        (lambda ticks: np.where(ticks == 4000, 44000, ticks), []),
        (lambda ticks: np.where(ticks == 4000, np.nan, ticks), []),
        (lambda ticks: ticks + 5000 * (ticks >= 4000), [5.02]),
        (lambda ticks: ticks % 4000, [0.02]),
    ],
    ids=["wrap", "lost digits", "added digit", "nan", "jump", "reset"],
)
@pytest.mark.parametrize("rows", [1, 7, 400])
def test_time_column_gives_rate_and_gaps_at_any_speed(change, gaps_s, rows):
    timeline, values = (
        create_timeline(),
        np.column_stack([change(np.arange(400) * 20.0), np.arange(400)]),
    )
    blocks = [Block(values[i : i + rows], ("millis", "x")) for i in range(0, 400, rows)]
    items = [item for block in blocks for item in timeline.add(block, create_reading(0))]
    assert (join_monotonic(items).spec.channels, join_monotonic(items).spec.rate_hz) == (("x",), 50)
    assert join_monotonic(items).samples[:, 0].tolist() == list(range(400))
    assert [gap.end_s - gap.start_s for gap in select_items(Gap, items)] == pytest.approx(
        gaps_s, abs=1e-5
    )


@pytest.mark.parametrize("per_second", [1, 1e3, 1e6])
def test_unit_of_time_column_is_inferred_from_arrivals(per_second):
    true_s = np.arange(40) / 4
    items = simulate_arrivals(
        create_timeline(), true_s, ticks=true_s * per_second, name="timestamp"
    )
    assert join_monotonic(items).spec.rate_hz == 4


def test_coarse_time_column_is_ignored():
    true_s = np.arange(100) / 10
    chunk = join_monotonic(
        simulate_arrivals(create_timeline(), true_s, ticks=np.floor(true_s), name="time_s")
    )
    assert (chunk.spec.channels, chunk.spec.rate_hz) == (("x",), pytest.approx(10, rel=0.01))


def test_wrong_channel_count_gives_fault():
    fault, chunk = create_timeline(rate_hz=1, channels=("a",)).add(
        Block(np.ones((1, 2))), create_reading(0)
    )
    assert "--channels gives 1" in fault.reason
    assert chunk.spec.channels == ("ch1", "ch2")


def decode_bytes(tmp_path, data, **options):
    (tmp_path / "capture").write_bytes(data)
    return join_monotonic(list(decode_capture(tmp_path / "capture", SourceOptions(**options))))


def test_capture_keeps_first_and_last_lines(tmp_path):
    chunk = decode_bytes(tmp_path, b"-00123\r\n+00500", protocol="infra20", rate_hz=100)
    assert chunk.spec.unit == "Pa"
    assert (chunk.samples.tolist(), chunk.times_s.tolist()) == ([[-0.123], [0.5]], [0, 0.01])


def test_channel_names_may_include_time_column(tmp_path):
    chunk = decode_bytes(tmp_path, b"0,1\n500,2\n1000,3\n", protocol="lines", channels=("ms", "co"))
    assert (chunk.spec.channels, chunk.times_s.tolist()) == (("co",), [0, 0.5, 1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"protocol": "lines"}, "--rate"),
        ({"protocol": "infra20"}, "no infra20 samples"),
        ({"protocol": "lines", "rate_hz": 1, "channels": ("a",)}, "--channels"),
    ],
)
def test_unusable_capture_is_refused(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        decode_bytes(tmp_path, b"1,2\n" * 5, **options)
