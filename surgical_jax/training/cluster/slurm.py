"""Finds the parts of a SLURM allocation that a run would leave unused."""

import os

from surgical_jax.cores import usable_cores


def _count(variable: str) -> int:
    text = os.environ.get(variable, "")
    return int(text) if text.isdecimal() else 0


def waste(processes: int) -> list[str]:
    """A warning for each, given how many processes the run has."""
    found = []
    nodes, tasks = _count("SLURM_JOB_NUM_NODES"), _count("SLURM_STEP_NUM_TASKS")
    if processes == 1 and tasks > 1:
        found.append(
            f"srun started {tasks} tasks, and this one is training alone. Add --distributed to "
            "make them one run."
        )
    elif processes < nodes:
        found.append(
            f"The job has {nodes} nodes and this run has {processes} process(es), so some nodes "
            "will be idle. Start it with srun, and add --distributed."
        )
    # From Slurm 22.05 to 23.11, srun does not inherit sbatch's --cpus-per-task.
    if granted := _count("SLURM_CPUS_PER_TASK"):
        cores = usable_cores()
        if cores < granted:
            found.append(
                f"This task may use {cores} of its {granted} cores, so the GPUs may wait for the "
                f"loader. Start it with srun --cpus-per-task={granted}."
            )
    return found
