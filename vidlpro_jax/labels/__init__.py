"""The user's corrections, and the folder that keeps them."""
