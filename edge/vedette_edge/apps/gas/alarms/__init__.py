"""Alarm limits and levels, and the findings that report them."""
