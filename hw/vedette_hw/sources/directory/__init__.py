"""A watched directory as a live source."""
