"""Compatibility with the rows, queue messages and tokens that a release stored. See `record.py`."""
