"""Sends a run's curves, config and results to the trackers that train.report_to names."""
