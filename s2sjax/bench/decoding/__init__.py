"""The decoding benchmark."""
