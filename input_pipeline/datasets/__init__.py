"""Readers of public datasets, one a file."""
