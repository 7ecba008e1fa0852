"""The time, memory and recall of a search over a large library."""
