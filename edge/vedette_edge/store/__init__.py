"""Everything in the data directory: events, clips, recordings, sensor state and the quota."""
