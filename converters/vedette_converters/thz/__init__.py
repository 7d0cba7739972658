"""THz data sets, library fitting and model import, shared by training and `edge-convert`."""
