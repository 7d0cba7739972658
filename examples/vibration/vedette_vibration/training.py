"""What runs on a desktop. It replays recordings through the box's own windows and features."""

from vedette_hw.runs import Blocks
from vedette_training.classes import class_trainer
from vedette_vibration.application import WINDOW_ROWS, features

TRAINER = class_trainer("vibration", lambda run: map(features, Blocks(WINDOW_ROWS).push(run)))
