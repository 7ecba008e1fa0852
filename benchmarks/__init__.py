"""The measurements behind docs/measurements.md."""
