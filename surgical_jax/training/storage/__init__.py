"""What a run keeps, in a folder or a bucket: checkpoints, curves and its config."""
