"""The first thing to run on a GPU: `python -m benchmarks.accelerator`."""
