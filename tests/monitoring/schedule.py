"""Draw a random schedule of disturbances, and play it through a `Sensor` with a data directory."""

from dataclasses import dataclass, field, replace
from functools import cache
from typing import NamedTuple

import msgspec
import numpy as np

from monitoring.scenarios import START_S
from vedette_edge.bundle import load_bundle
from vedette_edge.events import EventFactory
from vedette_edge.health import RuleHealth
from vedette_edge.models.selection import ModelSelector
from vedette_edge.rules import SENSOR_RULE
from vedette_edge.station.sensor import Sensor
from vedette_edge.store.datadir import DataDir
from vedette_edge.store.sensor_storage import SensorStorage
from vedette_hw.signal import Gap

INTERRUPTIONS = ("gap", "restart", "kill")  # a kill saves no state at exit
CHANNEL_FAULTS = ("dead", "stuck")
ALL_KINDS = (*INTERRUPTIONS, *CHANNEL_FAULTS, "update")


class Disturbance(NamedTuple):
    kind: str
    steps: range
    channels: list[int]


class Schedule(NamedTuple):
    stretches: list[range]  # the steps in which the true signal is over the limit
    disturbances: list[Disturbance]
    chunks: list


@dataclass
class Step:
    """What the sensor reported in one step. `rule` is None if its chunk was lost."""

    events: list = field(default_factory=list)
    rule: RuleHealth | None = None
    active_faults: tuple[str, ...] = ()


def draw_schedule(scenario, seed, kinds=ALL_KINDS, max_fault_steps=None):
    rng = np.random.default_rng(seed)
    stretches, start = [], int(rng.integers(1, scenario.pause_steps[1]))
    while (stop := start + int(rng.integers(*scenario.stretch_steps))) < scenario.step_count - 3:
        stretches.append(range(start, stop))
        start = stop + int(rng.integers(*scenario.pause_steps))
    is_over = np.zeros(scenario.step_count, bool)
    for stretch in stretches:
        is_over[stretch] = True
    chunks = scenario.simulate_chunks(rng, is_over)
    channel_count, disturbances = len(chunks[0].spec.channels), []
    for kind in rng.choice(kinds, rng.integers(3, 9)).tolist() if kinds else ():
        # Log-uniform, so that both dropouts and outages are common.
        duration = round((max_fault_steps or scenario.max_fault_steps) ** rng.random())
        stretch = stretches[rng.integers(len(stretches))]
        start = int(rng.integers(stretch.start - duration - len(stretch), stretch.stop + 1))
        if rng.random() < 0.4:  # start or end next to a transition, where state is in flight
            edge = int(rng.choice([stretch.start, stretch.stop]) + rng.integers(-2, 4))
            start = edge - duration * int(rng.integers(2))
        start = max(1, start)
        channels = rng.permutation(channel_count)[: rng.integers(1, channel_count + 1)]
        steps = range(start, start + (1 if kind == "update" else duration))
        disturbances.append(Disturbance(kind, steps, sorted(channels.tolist())))
    return Schedule(stretches, sorted(disturbances, key=lambda item: item.steps.start), chunks)


@cache
def load_version(application, version):
    bundle = load_bundle(application)
    return replace(bundle, manifest=msgspec.structs.replace(bundle.manifest, version=str(version)))


def start_sensor(scenario, directory, version):
    storage = SensorStorage(DataDir(directory), "sensor", records_signal=False)
    storage.saves_clips = False
    models = ModelSelector.from_bundle(load_version(scenario.application, version))
    return Sensor(EventFactory(), models, {scenario.application: scenario.options}, storage)


def play_schedule(scenario, schedule, directory):
    """Return a `Step` for each chunk of `schedule`."""
    version, lost_since, intact_chunks, steps = 1, None, {}, []
    sensor = start_sensor(scenario, directory, version)
    for index, chunk in enumerate(schedule.chunks):
        steps.append(step := Step())
        active = [item for item in schedule.disturbances if index in item.steps]
        for kind in (item.kind for item in active if item.steps.start == index):
            if kind == "update":
                version += 1
                bundle = load_version(scenario.application, version)
                swap = sensor.request_swap(bundle, must_fit=True, timeout_s=0)
                step.events += sensor.apply_pending_swap()
                swap.result(0)
            elif kind in ("restart", "kill"):
                step.events += sensor.close() if kind == "restart" else []
                sensor = start_sensor(scenario, directory, version)
        for item in active:
            if item.kind in CHANNEL_FAULTS:
                intact = intact_chunks.setdefault(id(item), chunk)
                chunk = scenario.corrupt_chunk(chunk, item.kind, item.channels, intact)
        if any(item.kind in INTERRUPTIONS for item in active):
            lost_since = index if lost_since is None else lost_since
            continue
        if lost_since is not None:
            start_s, end_s = (START_S + scenario.step_s * i for i in (lost_since, index))
            step.events += sensor.process_item(Gap(start_s, end_s, "scheduled"))
            lost_since = None
        step.events += sensor.process_item(chunk)
        (step.rule,) = (
            rule for name, rule in sensor.get_health().rules.items() if name != SENSOR_RULE
        )
        step.active_faults = tuple(fault.what for fault in sensor.get_active_faults())
    steps[-1].events += sensor.close()
    return steps
