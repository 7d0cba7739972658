"""Optical character recognition of the elevation and range printed on a radar picture."""
