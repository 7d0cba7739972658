"""The run loop: sources in, events out, for any application."""
