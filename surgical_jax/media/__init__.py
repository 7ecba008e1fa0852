"""Video, images and text as NumPy arrays."""
