"""Where things are kept: output files, buckets and the cache."""
