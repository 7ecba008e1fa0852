"""Transformer parts, as Flax modules that know nothing of meshes."""
