import time
from contextlib import closing

import numpy as np
import pytest

from live_sources import read_until, select_items
from support import BackgroundCommand, run_cli
from vedette_hw.signal import Chunk, Fault, Gap, join_chunks
from vedette_hw.sim import open_simulated_port
from vedette_hw.source import SourceOptions
from vedette_hw.sources import open_source


def read_port(path, condition, options=None):
    with closing(open_source(path, options or SourceOptions())) as source:
        return read_until(source, condition), source.get_health()


def has_rows(count):
    return lambda items: sum(map(len, select_items(Chunk, items))) >= count


def get_port_path(simulator):
    return simulator.wait_until(lambda: simulator.lines)[0].strip()


def write_ramp_csv(tmp_path, row_count, scale=1):
    path = tmp_path / "ramp.csv"
    path.write_text(
        "time_s,x\n" + "".join(f"{row / 20},{row * scale}\n" for row in range(row_count))
    )
    return path


@pytest.mark.parametrize(
    ("protocol", "rate_hz", "scale"), [("lines", None, 1), ("infra20", 20, 1e3)]
)
def test_maximum_speed_loses_no_sample(tmp_path, protocol, rate_hz, scale):
    link, path = tmp_path / "port", write_ramp_csv(tmp_path, 50_000)
    with BackgroundCommand(
        "edge-sim", path, "--protocol", protocol, "--speed", 1e9, "--link", link
    ) as simulator:
        items, health = read_port(
            get_port_path(simulator),
            lambda items: select_items(Fault, items),
            SourceOptions(rate_hz=rate_hz),
        )
        assert simulator.wait() == 0
    chunk = join_chunks(select_items(Chunk, items))
    np.testing.assert_allclose(chunk.samples[:, 0] * scale, np.arange(50_000))
    assert (chunk.spec.rate_hz, health.protocol, health.rejects) == (20, protocol, 0)
    assert not link.is_symlink()


def test_every_reader_gets_header_and_sigterm_removes_link(tmp_path):
    link = tmp_path / "port"
    with BackgroundCommand(
        "edge-sim", write_ramp_csv(tmp_path, 10), "--loop", "--speed", 50, "--link", link
    ) as simulator:
        for _ in range(2):
            items, _ = read_port(get_port_path(simulator), has_rows(50))
            assert (items[0].spec.channels, items[0].spec.rate_hz) == (("x",), 20)
            assert not select_items(Gap, items)
        simulator.stop()
    assert not link.is_symlink()


def test_injected_faults_lose_no_sample(tmp_path):
    faults = [f"--fault={name}" for name in ("noise", "banner", "nan", "endless", "unplug")]
    arguments = [*faults, "--fault-every", 0.1, "--speed", 5, "--link", tmp_path / "port"]
    with BackgroundCommand("edge-sim", write_ramp_csv(tmp_path, 20_000), *arguments) as simulator:
        items, health = read_port(get_port_path(simulator), lambda items: select_items(Gap, items))
    values = join_chunks(select_items(Chunk, items)).samples[:, 0]
    assert np.isnan(values).sum() == 1
    assert values[~np.isnan(values)].tolist() == list(range(len(values) - 1))
    assert (
        [fault.what for fault in select_items(Fault, items)],
        len(select_items(Gap, items)),
    ) == (["unplugged"], 1)
    assert health.rejects >= 4


def test_invalid_arguments_are_refused(tmp_path):
    path = write_ramp_csv(tmp_path, 10, scale=50_000)
    before = path.read_text()
    assert "already exists" in run_cli("edge-sim", path, "--link", path, status=2).stderr
    assert path.read_text() == before
    assert "does not fit" in run_cli("edge-sim", path, "--protocol", "infra20", status=2).stderr
    assert "gas or infrasound" in run_cli("edge-sim", "nose", status=2, cwd=tmp_path).stderr
    assert "is polled" in run_cli("edge-sim", path, "--protocol", "modbus", status=2).stderr


@pytest.mark.parametrize("application", ["gas", "infrasound"])
def test_demo_port_sends_backlog_and_continues(application):
    with open_simulated_port(application) as (path, options):
        opened_s = time.time()
        items, health = read_port(path, has_rows(options.backlog_s * options.rate_hz + 2), options)
    first_s = items[0].times_s[0] + options.backlog_s
    assert opened_s <= first_s <= time.time()
    assert (select_items(Chunk, items), health.rejects) == (items, 0)


def test_channel_flag_selects_one_column(tmp_path):
    path = tmp_path / "array.csv"
    path.write_text("time_s,a,b\n" + "".join(f"{row / 20},1,{row}\n" for row in range(100)))
    with BackgroundCommand(
        "edge-sim", path, "--protocol", "gem", "--channel", "B", "--speed", 1e9
    ) as simulator:
        items, _ = read_port(
            get_port_path(simulator), has_rows(100), SourceOptions("gem", rate_hz=20)
        )
    assert join_chunks(select_items(Chunk, items)).samples[:, 0].tolist() == list(range(100))
