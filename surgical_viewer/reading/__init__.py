"""Running the models over cases in the background."""
