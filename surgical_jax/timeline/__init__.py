"""What is known of a recording over time: labels, predictions and corrections alike."""
