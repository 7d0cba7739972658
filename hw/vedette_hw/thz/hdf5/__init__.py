"""THz files in HDF5: dotThz, and TeraView projects."""
