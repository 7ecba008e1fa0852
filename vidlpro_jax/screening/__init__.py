"""Finds the stretches of an endoscopic video that are outside the body, with no training."""
