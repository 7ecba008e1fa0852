"""From a user's table, export or dataset folder to records: the work of `prepare`."""
