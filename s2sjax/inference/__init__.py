"""Runs a model on texts: options, batches, precision and devices."""
