"""Deciding which answers go to a clinician."""
