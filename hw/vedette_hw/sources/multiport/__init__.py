"""Several devices of one sensor, aligned into one live source."""
