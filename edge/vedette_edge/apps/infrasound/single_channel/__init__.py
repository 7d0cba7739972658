"""Detection by an amplitude trigger, on one channel or on several in coincidence."""
