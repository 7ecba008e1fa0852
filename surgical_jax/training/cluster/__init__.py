"""What a scheduler gives each process: its rank and its GPUs."""
