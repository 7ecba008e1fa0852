import os

import pytest

from surgical_jax.training import distributed


@pytest.mark.parametrize(
    ("nodes", "tasks", "cores", "processes", "expected"),
    [
        ("", "", "", 1, None),
        (2, 2, 12, 2, None),
        (2, 8, 12, 8, None),
        (1, 4, 12, 1, "Add --distributed"),
        (2, "", 12, 1, "Start it with srun"),
        (2, 2, 48, 2, "srun --cpus-per-task=48"),
    ],
)
def test_what_an_allocation_would_waste(nodes, tasks, cores, processes, expected, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_NUM_NODES", str(nodes))
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", str(tasks))
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", str(cores))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(12)))
    assert [expected in text for text in distributed.waste(processes)] == [True] * bool(expected)


def test_cores_are_counted_where_there_is_no_affinity(monkeypatch):
    monkeypatch.delattr(os, "sched_getaffinity")
    monkeypatch.setattr(os, "cpu_count", lambda: 3)
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "8")
    assert "may use 3 of its 8 cores" in distributed.waste(1)[0]
