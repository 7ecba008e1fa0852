"""Asking a trained model about a frame."""
