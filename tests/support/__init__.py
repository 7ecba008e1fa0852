"""Data, servers and small models that several test files use."""
