"""The threads that run beside the pipeline."""
