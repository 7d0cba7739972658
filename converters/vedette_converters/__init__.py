"""Convert float models to int8 bundles, and publish bundles as signed releases."""
