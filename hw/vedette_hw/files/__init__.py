"""Recordings on disk: reading every supported format, and writing tables."""

from vedette_hw.files.csv.writer import TableWriter
from vedette_hw.files.recording import read_labels, read_recording, text_columns

__all__ = ["TableWriter", "read_labels", "read_recording", "text_columns"]
