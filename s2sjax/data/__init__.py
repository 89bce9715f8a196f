"""Corpora: reading them, tokenizing them and cutting them into batches."""
