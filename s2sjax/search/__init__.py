"""Decoding loops. `run.search` is the way in: encoder, loop and ranking as one XLA program."""
