"""PyTorch checkpoints in, bundles out."""
