"""A first run that needs no download."""
