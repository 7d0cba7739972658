"""A box with two sensors on pseudo-terminals, and the means to inject faults into it."""

import json
import os
import pty
import resource
import select
import subprocess
import threading
import tty
from contextlib import suppress
from pathlib import Path

import numpy as np

from support import build_command, wait_until
from vedette_hw.util.plugins import load_plugin

INFRA20_RATE_HZ = 20
LOOP_S = 1200


def simulate_signal(application, seconds):
    parts, chunks = [], load_plugin("simulator", application).chunks(0)
    while sum(map(len, parts)) < seconds * (parts[0].spec.rate_hz if parts else 1):
        parts.append(next(chunks))
    spec = parts[0].spec
    return spec, np.concatenate([part.samples for part in parts])[: round(seconds * spec.rate_hz)]


class GasBoard:
    """A 1 Hz gas array that sends its own time, so that a lost row shows in the readings."""

    def __init__(self):
        spec, samples = simulate_signal("gas", LOOP_S)
        self.preamble = f"\ntime_s,{','.join(spec.channels)}\n".encode()
        self._lines = [",".join(f"{value:.4f}" for value in row) for row in samples]

    def encode_signal(self, start_s, end_s):
        return "".join(f"{t},{self._lines[t % LOOP_S]}\n" for t in range(start_s, end_s)).encode()


class Infra20:
    """An INFRA20 in noise, with a burst every 20 minutes."""

    preamble = b"\r\n"

    def __init__(self):
        counts = np.random.default_rng(0).normal(0, 50, (LOOP_S, INFRA20_RATE_HZ))
        counts[600:610] *= 30
        self._seconds = [
            b"%+06d\r\n" * INFRA20_RATE_HZ % tuple(row) for row in counts.astype(int).tolist()
        ]

    def encode_signal(self, start_s, end_s):
        return b"".join(self._seconds[t % LOOP_S] for t in range(start_s, end_s))


class Port:
    def __init__(self, link, sensor):
        self.link, self.sensor, self._master = link, sensor, None
        self.connect()

    def connect(self):
        self._master, slave = pty.openpty()
        tty.setraw(slave)
        os.set_blocking(self._master, False)
        self.link.unlink(missing_ok=True)
        self.link.symlink_to(os.ttyname(slave))
        os.close(slave)

    def close(self):
        self.link.unlink()
        os.close(self._master)

    def is_open(self):
        poll = select.poll()
        poll.register(self._master, select.POLLHUP)
        return not poll.poll(0)

    def write(self, data):
        data = memoryview(data)
        while data:
            assert self.is_open(), "the box has closed the port"
            select.select([], [self._master], [], 1)
            with suppress(BlockingIOError):
                data = data[os.write(self._master, data) :]


class Rig:
    def __init__(self, directory, broker):
        self.data = directory / "data"
        self.ports = [Port(directory / "nose", GasBoard()), Port(directory / "ear", Infra20())]
        self.stdout_path = directory / "stdout.jsonl"
        self.log = directory / "log"
        self._config, self._clock = directory / "box.toml", directory / "clock"
        self._config.write_text(
            f'data_dir = "data"\n{broker.toml}'
            f'[[sensors]]\nname = "nose"\ndevice = "{directory}/nose"\n'
            'protocol = "lines"\nmodel = "gas"\n'
            f'[[sensors]]\nname = "ear"\ndevice = "{directory}/ear"\n'
            f'protocol = "infra20"\nrate = {INFRA20_RATE_HZ}\n'
        )
        self.set_clock(0)
        self.process, self.reading_count = None, 0
        self._copiers, self._start_count = [], 0
        self.log.touch()

    def is_ready(self):
        started = self.log.read_text().count("Ready") == self._start_count
        return started and all(port.is_open() for port in self.ports)

    def start(self):
        self._start_count += 1
        environment = os.environ | {
            "PYTHONPATH": str(Path(__file__).with_name("clock")),
            "CLOCK_OFFSET_FILE": str(self._clock),
        }
        # Pipes, because `set_disk_full` would block writes to a file too.
        self.process = subprocess.Popen(
            build_command("edge-run", "--config", self._config),
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=environment,
        )
        self._copiers = [
            threading.Thread(target=self._copy_lines, args=pair, daemon=True)
            for pair in ((self.process.stdout, self.stdout_path), (self.process.stderr, self.log))
        ]
        for copier in self._copiers:
            copier.start()

    def _copy_lines(self, pipe, path):
        with pipe, path.open("ab") as file:
            for line in pipe:
                if line.endswith(b"\n"):  # a kill may truncate the last line
                    file.write(line)
                    self.reading_count += b'"kind":"reading"' in line
                    if path == self.log:
                        file.flush()

    def stop(self, signal_number):
        self.process.send_signal(signal_number)
        status = self.process.wait(120)
        for copier in self._copiers:
            copier.join()
        return status

    def wait_until(self, condition, timeout_s=180):
        def check_condition():
            assert self.process.poll() is None, self.log.read_text()
            return condition()

        return wait_until(check_condition, timeout_s, self.log.read_text)

    def set_clock(self, offset_s):
        self._clock.with_suffix(".new").write_text(f"{offset_s:+d}\n")
        self._clock.with_suffix(".new").replace(self._clock)

    def set_disk_full(self, is_full):
        """While it is full, every write of the box fails, whatever the box deletes."""
        limit = 0 if is_full else resource.RLIM_INFINITY
        resource.prlimit(self.process.pid, resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))

    def measure_footprint(self):
        """Return the resident memory in MB, the thread count and the file descriptor count."""
        proc = Path(f"/proc/{self.process.pid}")
        pages = int((proc / "statm").read_text().split()[1])
        counts = (len(list((proc / name).iterdir())) for name in ("task", "fd"))
        return pages * resource.getpagesize() / 1e6, *counts

    def iter_printed_events(self):
        with self.stdout_path.open("rb") as file:
            yield from map(json.loads, file)
