"""Readers of files with columns, one for each format. Each gives a `Grid`."""
