"""The file formats of gas sensors."""
