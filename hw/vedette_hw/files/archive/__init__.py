"""Directories and sets of files: find recordings, list their time spans, and group them."""
