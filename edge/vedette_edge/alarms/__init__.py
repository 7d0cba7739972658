"""The alarm engine, and the status that follows from it. Nothing here does I/O or reads a clock."""
