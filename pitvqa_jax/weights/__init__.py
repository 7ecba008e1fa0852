"""Pretrained checkpoints in, bundles and adapter files out."""
