"""Sequence-to-sequence models in JAX."""
