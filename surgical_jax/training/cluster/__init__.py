"""What a scheduler gives each process, and what a job needs before it is queued."""
