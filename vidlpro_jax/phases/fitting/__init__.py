"""Fitting a phase model, and scoring it on held-out operations beside its controls."""
