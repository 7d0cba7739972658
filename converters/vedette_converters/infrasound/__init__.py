"""Infrasound data sets, bundle manifests and the importer for user models."""
