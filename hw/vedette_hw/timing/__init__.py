"""Sample times: clocks, rates, resampling, and the alignment of streams."""
