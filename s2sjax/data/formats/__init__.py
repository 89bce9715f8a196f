"""Readers of table files, one for each format. Each gives a `Table`."""
