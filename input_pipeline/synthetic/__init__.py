"""Rendered operations for the demos and tests."""
