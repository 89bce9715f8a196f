"""Benchmarks of decoding and training, beside other libraries (the peers)."""
