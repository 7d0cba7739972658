"""The applications: each directory holds its stages, its policy and its built-in bundle."""
