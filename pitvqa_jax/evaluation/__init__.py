"""Generating the answers of a split, and scoring them."""
