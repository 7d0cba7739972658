import numpy as np
import pytest

from live_sources import COUNTS, START_S, find_free_udp_port, send_datacast, serve_seedlink
from vedette_hw.errors import InputError
from vedette_hw.sources.network import packet_stream, seedlink


@pytest.fixture(autouse=True)
def short_timeouts(monkeypatch):
    monkeypatch.setattr(packet_stream, "GRACE_S", 0.5)
    monkeypatch.setattr(seedlink, "RETRY_S", 0.1)


def test_datacast_handles_reordering_loss_and_stall(open_recorder, monkeypatch):
    recorder = open_recorder(f"udp://127.0.0.1:{(port := find_free_udp_port())}")
    send_datacast(port, [0, 1, 2, 3, 5, 4, 4, 6, *range(8, 16)])
    recorder.read_until(lambda: recorder.count_rows() == 375)
    assert np.array_equal(
        recorder.get_samples()[:, 0], np.delete(COUNTS[:400], range(175, 200)) / 56_000
    )
    assert (recorder.get_gap_reasons(), recorder.get_chunks()[0].spec.rate_hz) == (
        ["Packets were lost."],
        100,
    )
    with monkeypatch.context() as patch:
        patch.setattr(packet_stream, "STALL_S", 0)
        recorder.read_until(recorder.get_faults)
    send_datacast(port, range(40, 48))
    recorder.read_until(lambda: recorder.count_rows() == 575)
    assert (recorder.get_faults(), recorder.get_gap_reasons()[1:]) == (
        [("stalled", None)],
        ["stalled"],
    )


def test_datacast_follows_clock_regression(open_recorder, monkeypatch):
    recorder = open_recorder(f"udp://127.0.0.1:{(port := find_free_udp_port())}")
    send_datacast(port, range(8), shift_s=10**6)
    recorder.read_until(recorder.count_rows)
    monkeypatch.setattr(packet_stream, "STALL_S", 0.5)
    indices = iter(range(240))
    recorder.read_until(
        lambda: recorder.get_chunks()[-1].times_s[-1] < START_S + 100,
        lambda: send_datacast(port, [next(indices)]),
    )
    assert ("clock", "127.0.0.1.HDF") in recorder.get_faults()


def test_datacast_channels_are_separated_by_sender(open_recorder):
    recorder = open_recorder(
        f"udp://127.0.0.1:{(port := find_free_udp_port())}", channels=("a", "b"), pa_per_count=0.5
    )
    send_datacast(port, range(8))
    send_datacast(port, range(8), "127.0.0.2")
    recorder.read_until(recorder.count_rows)
    recorder.close()
    spec = recorder.get_chunks()[0].spec
    assert (spec.channels, spec.timing_error_s) == (("a", "b"), 0.02)
    assert np.array_equal(recorder.get_samples().T, [COUNTS[:200] / 2] * 2)


@pytest.fixture
def server():
    with serve_seedlink() as server:
        yield server


def test_seedlink_resumes_after_last_packet(server, open_recorder):
    server.send_records("A", [0], "HHZ")
    server.send_records("ABC", range(5))
    recorder = open_recorder(server.url)
    recorder.read_until(lambda: recorder.count_rows() > 450)
    server.packets.put(None)
    recorder.read_until(recorder.get_faults)
    server.send_records("ABC", range(5, 10))
    recorder.read_until(lambda: recorder.count_rows() > 950)
    recorder.close()
    assert recorder.get_chunks()[0].spec.channels == ("XX.A..HDF", "XX.B..HDF", "XX.C..HDF")
    assert np.array_equal(recorder.get_samples().T, [COUNTS[:1000]] * 3)
    assert (recorder.get_faults(), recorder.get_gap_reasons()) == (
        [("unplugged", None)],
        ["unplugged"],
    )
    assert {"STATION A XX", "SELECT ?DF", "SELECT HDF"} <= set(server.commands)
    resume_commands = [command for command in server.commands if command.startswith("DATA ")]
    assert [int(command.split()[1], 16) for command in resume_commands] == [15, 16, 17]


def test_lagging_station_blocks_no_other_and_recovers(server, open_recorder):
    server.send_records("ABC", range(3))
    server.send_records("AC", range(3, 30))
    recorder = open_recorder(server.url)
    recorder.read_until(lambda: recorder.count_rows() > 2950)
    assert recorder.get_faults() == [("stalled", "XX.B..HDF")]
    server.send_records("B", range(3, 30))
    server.send_records("BAC", range(30, 35))
    recorder.read_until(lambda: recorder.count_rows() > 3450)
    lagging_samples = recorder.get_samples()[:, 1]
    assert np.isnan(lagging_samples[300:2950]).all()
    assert np.array_equal(lagging_samples[3000:3450], COUNTS[3000:3450])
    assert not recorder.get_gap_reasons()


@pytest.mark.parametrize("url", ["seedlink://", "seedlink://127.0.0.1/A", "udp://:99999"])
def test_invalid_address_is_refused(open_recorder, url):
    with pytest.raises(InputError, match="address"):
        open_recorder(url)
