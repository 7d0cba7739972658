"""THz text files: Menlo, Toptica, bare columns and absorption spectra."""
