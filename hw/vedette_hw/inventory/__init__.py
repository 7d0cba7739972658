"""The positions and sensitivities of channels, from CSV, StationXML and settings."""
