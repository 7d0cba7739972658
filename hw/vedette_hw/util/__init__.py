"""Utilities that all four packages share."""
