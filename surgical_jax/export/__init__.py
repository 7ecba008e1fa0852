"""What the two models' exports share."""
