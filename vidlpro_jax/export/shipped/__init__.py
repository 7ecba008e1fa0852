"""Code that surgical_jax/export/standalone.py copies into exports."""
