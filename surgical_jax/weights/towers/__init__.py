"""The families of image tower, and the ways in which their checkpoints are stored."""
