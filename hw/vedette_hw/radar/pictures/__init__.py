"""Radar pictures: decode them, and convert their pixels to sweeps."""
