"""Run recordings through a pipeline, as fast as the CPU allows."""
