"""How many processor cores there are to work with."""

import os


def usable_cores() -> int:
    """The cores that this process may run on, which under SLURM are fewer than the node's."""
    if hasattr(os, "sched_getaffinity"):  # macOS lacks it.
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
