"""Work spread over processes, devices or a cluster."""
