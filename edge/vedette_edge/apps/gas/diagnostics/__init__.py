"""Detectors of conditions that invalidate readings: faults, drift, over range and warm-up."""
