"""`edge-train radar`: learn clutter from files with both unfiltered and filtered reflectivity."""

from vedette_training.radar.evaluate import evaluate_bundle
from vedette_training.radar.train import ARCHITECTURES, train_builtin, train_bundle
from vedette_training.trainer import Trainer

TRAINER = Trainer(ARCHITECTURES, train_bundle, evaluate_bundle, train_builtin, repeats=0)
