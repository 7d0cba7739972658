"""Delimited text tables: detect the layout, parse the rows, and derive their times."""
