"""Waveform formats, and the assembly of their segments into multi-channel recordings."""
