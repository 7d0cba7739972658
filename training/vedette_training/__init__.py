"""Data sets, networks, fitting and evaluation."""

import os

# TensorFlow reads these once, on import. Its start-up logs would obscure the commands' output.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
os.environ["KERAS_BACKEND"] = "tensorflow"
