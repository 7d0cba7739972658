"""The stages before the model, in order: conditioning, validation, windows and features."""
