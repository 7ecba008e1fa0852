"""Whole operations with phase labels, from a table or a benchmark's folder."""
