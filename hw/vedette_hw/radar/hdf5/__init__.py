"""Radar volumes in HDF5: ODIM_H5, CfRadial and GAMIC."""
