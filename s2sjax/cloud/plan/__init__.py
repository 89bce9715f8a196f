"""Compiles a config for a TPU that is not there, and says what it will need."""
