"""Pretrained checkpoints in, bundles out."""
