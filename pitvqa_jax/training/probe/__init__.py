"""A small model that learns where to look, and then starts the first cross-attention layer."""
