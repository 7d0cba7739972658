"""`edge-ctl calibrate`: adapt a model to one unit."""
