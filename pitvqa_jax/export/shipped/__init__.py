"""Code that is written into exports, where it runs without JAX or this project."""
