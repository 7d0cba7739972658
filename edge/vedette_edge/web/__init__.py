"""The web page, JSON API and metrics endpoint of a box."""
