"""Whole files: each format hands over its segments, and puts their translations in their places."""
