"""Feed signal at high speed to a real `edge-run`, and inject each kind of fault in turn.

`make soak` plays 30 days. The default is half a day, with each fault once.
"""

import json
import os
import random
import signal
import time
from collections import Counter

import pytest

from broker import Broker
from soak.rig import Rig
from support import wait_until
from vedette_edge.events import parse_iso_time
from vedette_edge.health import read_status_file
from vedette_edge.store.database.reader import EventFilter, EventReader

DAYS = float(os.environ.get("VEDETTE_SOAK_DAYS", 0.5))
STEP_S = 600
MAX_LAG_READINGS = 4 * STEP_S  # by which the box may fall behind the played signal
WARM_UP_S = 600  # the longest delay from a gap to the next reading
MIN_MONITORED_FRACTION = 0.97  # the injected faults lose a few minutes of each half day


class Soak:
    def __init__(self, rig, broker):
        self.rig, self.broker, self.random = rig, broker, random.Random(0)
        self.played_s = self.lost_s = 0

    def play_signal(self, seconds):
        for _ in range(max(1, round(seconds / STEP_S))):
            for port in self.rig.ports:
                port.write(port.sensor.encode_signal(self.played_s, self.played_s + STEP_S))
            self.played_s += STEP_S
            self.rig.wait_until(
                lambda: self.played_s - self.lost_s - self.rig.reading_count < MAX_LAG_READINGS
            )

    def accept_losses(self):
        self.lost_s = self.played_s - self.rig.reading_count

    def send_preambles(self):
        self.rig.wait_until(self.rig.is_ready)
        for port in self.rig.ports:
            port.write(port.sensor.preamble)
        self.accept_losses()

    def replug_ports(self):
        for port in self.rig.ports:
            port.close()
        self.played_s += 100
        time.sleep(0.5)
        for port in self.rig.ports:
            port.connect()
        self.send_preambles()

    def send_garbage(self):
        for port in self.rig.ports:
            port.write(self.random.randbytes(20_000) + b"\nrst:0x1 (POWERON_RESET)\r\n")
        self.played_s += 30
        self.accept_losses()

    def kill_box(self):
        self.rig.stop(signal.SIGKILL)
        self.rig.start()
        self.send_preambles()

    def interrupt_broker(self):
        self.broker.stop()
        self.play_signal(3600)
        self.broker.start()

    def kill_box_during_outage(self):
        self.broker.stop()
        self.play_signal(1800)
        self.kill_box()
        self.play_signal(1800)
        self.broker.start()

    def step_clock(self):
        for offset_s in (400 * 86_400, -3600):
            self.rig.set_clock(offset_s)
            time.sleep(2)
            self.play_signal(1800)

    def fill_disk(self):
        self.rig.set_disk_full(True)
        self.play_signal(2 * MAX_LAG_READINGS)
        self.rig.set_disk_full(False)


class EventIdCollector:
    """Replaces the subscriber's message list, which would not fit in memory."""

    def __init__(self):
        self.received = {}

    def append(self, message):
        if "/events/" in message.topic:
            self.received.setdefault(json.loads(message.payload)["id"])


def check_gaps(events):
    """The board timestamps its rows, so a lost row shows as a longer step between readings."""
    last_s, gap_end_s, is_clock_stepped = None, None, False
    for event in events:
        if event["kind"] == "gap":
            gap_end_s = parse_iso_time(event["end"])
        is_clock_stepped = is_clock_stepped or event.get("what") == "clock"
        if event["kind"] == "reading":
            now_s = parse_iso_time(event["time"])
            if gap_end_s is not None and not is_clock_stepped:
                assert 0 <= now_s - gap_end_s < WARM_UP_S, event
            elif last_s is not None and not is_clock_stepped:
                assert now_s - last_s == pytest.approx(1, abs=0.1), event
            last_s, gap_end_s, is_clock_stepped = now_s, None, False


@pytest.mark.timeout(900 + DAYS * 600)
def test_box_under_faults_loses_no_event_and_leaks_no_resources(tmp_path):
    with Broker(tmp_path) as broker, broker.subscribe() as subscriber:
        subscriber.messages = ids = EventIdCollector()
        rig = Rig(tmp_path, broker)
        soak, footprints = Soak(rig, broker), []
        faults = [soak.replug_ports, soak.send_garbage, soak.interrupt_broker]
        faults += [soak.step_clock, soak.fill_disk]
        rounds = max(1, round(DAYS / 3))
        # The kills come first, so that one process then runs long enough to show a leak.
        schedule = [soak.kill_box, soak.kill_box_during_outage] * rounds + faults * rounds
        rig.start()
        try:
            soak.send_preambles()
            soak.play_signal(3600)
            for number, inject_fault in enumerate(schedule, 1):
                inject_fault()
                soak.play_signal(max(1200, DAYS * 86_400 * number / len(schedule) - soak.played_s))
                footprints.append(rig.measure_footprint())
            reader = EventReader(rig.data / "events.db")

            def is_all_delivered():
                newest = reader.get_last_event(EventFilter())
                return newest["id"] in ids.received

            rig.wait_until(is_all_delivered, 300 + DAYS * 60)
            assert rig.stop(signal.SIGTERM) == 0
        finally:
            rig.process.kill()
        stored = [event["id"] for event in reader.iter_events(EventFilter())]
        wait_until(lambda: stored[-1] in ids.received)

    assert "Traceback" not in rig.log.read_text()
    assert len(set(stored)) == len(stored)
    assert {event["id"] for event in rig.iter_printed_events()} <= set(stored)
    assert list(ids.received) == stored
    check_gaps(reader.iter_events(EventFilter(sensor="nose")))

    kinds = Counter(
        event.get("what") if event["kind"] == "fault" else event["kind"]
        for event in rig.iter_printed_events()
    )
    assert {"gap", "unplugged", "clock", "store", "disk", "output", "recovery"} <= kinds.keys()
    assert kinds["reading"] > 0.8 * soak.played_s
    assert kinds["detection"] > 0.8 * soak.played_s / 1200
    (memory_mb, threads, descriptors), *later = footprints[2 * rounds :]
    print(
        f"{soak.played_s / 86_400:.1f} days: {dict(kinds)}; footprints {footprints[2 * rounds :]}"
    )
    sensors = read_status_file(rig.data / "status.json").sensors
    fractions = {name: sensor.monitored_fraction for name, sensor in sensors.items()}
    print(f"Fraction of the time monitored since the last kill: {fractions}")
    assert min(fractions["nose"], fractions["ear"]) >= MIN_MONITORED_FRACTION
    assert kinds["not_monitoring"] <= len(schedule)
    for now_mb, now_threads, now_descriptors in later:
        assert now_mb < memory_mb + 30
        assert now_threads <= threads + 1
        assert now_descriptors <= descriptors + 4
