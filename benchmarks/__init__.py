"""The measurements behind docs/performance.md and the other pages' figures."""
