"""Measures decoding beside other engines."""
