"""Post-training quantization to full-int8 TFLite, and its check against the float model."""
