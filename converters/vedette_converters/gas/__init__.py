"""Gas data sets, splits and manifests, shared by `edge-convert` and `edge-train`."""
