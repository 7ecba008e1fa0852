"""Code that is copied into exports, where it runs without this project or JAX.

surgical_jax/export/standalone.py does the copying, and says what these modules may import.
"""
