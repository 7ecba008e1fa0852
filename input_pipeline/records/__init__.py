"""The records folder that every kind of data is stored in, and its splits."""
