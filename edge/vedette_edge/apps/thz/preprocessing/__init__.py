"""Compute the absorbance spectrum of a shot, and remove its artefacts."""
