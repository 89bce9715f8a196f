"""Architectures. `build.build_model` makes one from its config."""
