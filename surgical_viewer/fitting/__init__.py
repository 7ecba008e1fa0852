"""Fitting a phase model to the reviewed cases."""
