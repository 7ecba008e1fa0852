"""VidLPRO as a task for the trainer: its start, batches, validation and report."""
