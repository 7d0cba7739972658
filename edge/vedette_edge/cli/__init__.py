"""The command-line entry points of a box."""
