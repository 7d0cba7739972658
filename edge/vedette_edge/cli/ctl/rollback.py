"""`edge-ctl rollback`."""

import argparse

from vedette_edge.cli.ctl.arguments import require_data_directory, select_sensor
from vedette_edge.cli.ctl.model_slot import report_outcome, resolve_box_and_channel
from vedette_edge.config import BoxConfig
from vedette_edge.models import lifecycle
from vedette_edge.models.lifecycle import SlotState
from vedette_edge.models.slot import ModelSlot
from vedette_edge.store.datadir import DataDir
from vedette_hw.errors import VedetteError
from vedette_hw.util.files import describe_storage_error


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--sensor", metavar="NAME")


def run(arguments: argparse.Namespace, config: BoxConfig, data: DataDir) -> None:
    require_data_directory(data)
    sensor = select_sensor(arguments.sensor, config, data)
    outcome = roll_back(ModelSlot(data.root, sensor))
    box, _channel = resolve_box_and_channel(arguments, config, data, sensor)
    report_outcome(arguments, data, box, sensor, outcome)


def roll_back(slot: ModelSlot) -> str:
    """Apply `lifecycle.roll_back`, and describe the outcome."""
    candidate = None

    def apply_rollback(state: SlotState) -> SlotState:
        nonlocal candidate
        candidate = state.candidate
        return lifecycle.roll_back(state)

    try:
        state = slot.apply(apply_rollback)
    except OSError as error:
        raise VedetteError(
            f"Cannot save the rollback in {slot.directory} {describe_storage_error(error)}."
        ) from error
    if candidate:
        return f"Dropped {candidate.title} from the shadow."
    return f"Went back to {state.active.title or 'running with no installed model'}."
