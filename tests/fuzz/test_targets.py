"""A quick, seeded pass over the fuzzing targets, which needs no atheris."""

from random import Random

import pytest

from fuzz.mutation import mutate_bytes
from fuzz.targets import TARGETS
from vedette_hw.files import recording
from vedette_hw.source import SourceOptions
from vedette_hw.util.plugins import list_plugins, load_plugin

MUTATIONS = 100


def test_every_protocol_is_a_target():
    assert {f"protocol-{name}" for name in list_plugins("protocol")} <= set(TARGETS)


def test_every_reader_gets_a_seed(tmp_path):
    selected_readers = set()
    for name in filter(lambda name: name.startswith("reader-"), TARGETS):
        (tmp_path / name).write_bytes(TARGETS[name].seeds()[0])
        selected_readers.add(recording.select_reader(tmp_path / name, SourceOptions()))
    assert not [
        name
        for name in list_plugins("reader")
        if load_plugin("reader", name) not in selected_readers
    ]


@pytest.mark.parametrize("name", TARGETS)
def test_seeds_are_accepted(name):
    for seed in TARGETS[name].seeds():
        TARGETS[name].process_input(seed)


@pytest.mark.parametrize("name", TARGETS)
def test_mutated_input_is_read_or_rejected(name):
    random, seeds = Random(name), TARGETS[name].seeds()
    for _ in range(MUTATIONS):
        data = random.choice(seeds)
        for _ in range(random.randint(1, 3)):
            data = mutate_bytes(data, random)
        TARGETS[name].run(data)
