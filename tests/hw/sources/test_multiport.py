import threading
from contextlib import suppress

import numpy as np
import pytest

from vedette_hw.errors import InputError
from vedette_hw.signal import SignalSpec, counted_chunk
from vedette_hw.sim.player import play_chunks
from vedette_hw.sim.terminal import PlaybackStopped, PseudoTerminal
from vedette_hw.sources.serial import source
from vedette_hw.util.plugins import load_plugin

COUNTS = np.random.default_rng(0).integers(-9000, 9000, (30_000, 3)).astype(float)


@pytest.fixture
def play_samples():
    """Play samples on a pseudo-terminal, which is closed after the last one."""
    stop, threads = threading.Event(), []

    def start(protocol, samples, rate_hz=100, speed=1e6, names=("p",), delay_s=0):
        terminal = PseudoTerminal(stop)
        chunk = counted_chunk(SignalSpec(names, rate_hz), samples.reshape(len(samples), -1))

        def run_player():
            with suppress(PlaybackStopped):
                terminal.pause(delay_s)
                play_chunks([chunk], load_plugin("protocol", protocol), terminal, speed)
            terminal.close()

        threads.append(threading.Thread(target=run_player))
        threads[-1].start()
        return terminal.path

    yield start
    stop.set()
    for thread in threads:
        thread.join()


def test_fast_replay_is_aligned_by_count_and_survives_loss_of_port(play_samples, open_recorder):
    ports = [
        play_samples("infra20", COUNTS[:, 0]),
        play_samples("infra20", COUNTS[:9000, 1], delay_s=0.5),
    ]
    ports.append(play_samples("infra20", COUNTS[:, 2]))
    positions_m = {"a": (0, 0), "b": (50, 0), "c": (0, 50)}
    recorder = open_recorder(*ports, rate_hz=100, channels=("a", "b", "c"), positions_m=positions_m)
    recorder.read_until(lambda: ("unplugged", None) in recorder.get_faults())
    recorder.close()
    expected = COUNTS / 1000
    expected[9000:, 1] = np.nan
    np.testing.assert_equal(recorder.get_samples(), expected)
    (spec,) = {chunk.spec for chunk in recorder.get_chunks()}
    assert (spec.unit, spec.timing_error_s, spec.positions_m[1]) == ("Pa", 0, (50, 0))
    assert {channel for _, channel in recorder.get_faults()} == {"a", "b", "c", None}
    assert recorder.get_gap_reasons() == ["unplugged"]


def test_skew_between_real_time_ports_raises_timing_error(play_samples, open_recorder):
    ports = [play_samples("infra20", COUNTS[:, 0], speed=speed) for speed in (1, 0.8)]
    recorder = open_recorder(*ports, protocol="infra20", rate_hz=100)
    recorder.read_until(
        lambda: recorder.count_rows() and recorder.get_chunks()[-1].spec.timing_error_s > 0.1
    )
    assert recorder.get_chunks()[0].spec.channels == ("ch1", "ch2")
    assert recorder.get_chunks()[0].spec.timing_error_s > 0


@pytest.mark.parametrize("prefix", ["", "ze08:"])
def test_gas_array_and_reference_sensor_are_merged(play_samples, open_recorder, prefix):
    array = play_samples("lines", COUNTS[:400, :2], 2, names=("co", "rh"))
    reference = play_samples("ze08", 2 * np.arange(200.0), 1)
    recorder = open_recorder(array, prefix + reference, rate_hz=2)
    recorder.read_until(lambda: ("unplugged", None) in recorder.get_faults())
    spec = recorder.get_chunks()[0].spec
    assert (spec.channels[:2], spec.rate_hz, spec.unit) == (("co", "rh"), 2, None)
    assert np.array_equal(recorder.get_samples()[:400, :2], COUNTS[:400, :2])
    assert np.allclose(recorder.get_samples()[:399, 2], np.arange(399), atol=1e-4)


def test_silent_port_keeps_its_column(play_samples, open_recorder, monkeypatch):
    monkeypatch.setattr(source, "FIRST_SAMPLE_TIMEOUT_S", 1.0)
    ports = [play_samples("gem", COUNTS[:, 0], delay_s=999), play_samples("gem", COUNTS[:, 1])]
    recorder = open_recorder(*ports, protocol="gem", rate_hz=100, channels=("a", "b"))
    recorder.read_until(lambda: recorder.count_rows() == len(COUNTS))
    assert ("stalled", "a") in recorder.get_faults()
    assert np.isnan(recorder.get_samples()[:, 0]).all()
    assert np.array_equal(recorder.get_samples()[:, 1], COUNTS[:, 1])


def test_failed_open_closes_other_ports(play_samples, open_recorder):
    port = play_samples("infra20", COUNTS[:, 0], delay_s=999)
    with pytest.raises(InputError, match="twice"):
        open_recorder(port, f"infra20:{port}")
    with pytest.raises(InputError, match="does not exist"):
        open_recorder(port, "/dev/no-such-port")
    assert open_recorder(port).source.get_health().state == "listening"


def test_geometry_that_matches_no_channel_gives_one_fault(play_samples, open_recorder):
    recorder = open_recorder(play_samples("paros", COUNTS[:500, 0]), positions_m={"x": (0, 0)})
    recorder.read_until(lambda: recorder.count_rows() == 500)
    assert recorder.get_faults().count(("geometry", None)) == 1
