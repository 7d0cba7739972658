"""Labelled radar sweeps and their validation split."""
