"""PitVQA++ as a task for the trainer: its start and its packed batches."""
