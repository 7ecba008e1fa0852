import functools
import itertools
import multiprocessing
import os
import signal
import subprocess
import sys
import time

import pytest

from surgical_jax.errors import UserError
from surgical_jax.jobs.workers import map_jobs


@pytest.mark.parametrize("workers", [1, 2])
def test_results_come_in_order_and_jobs_are_drawn_lazily(workers):
    jobs = itertools.count()
    results = map_jobs(functools.partial(pow, 2), jobs, workers=workers)
    assert list(itertools.islice(results, 20)) == [2**power for power in range(20)]
    results.close()
    assert next(jobs) < 30


def test_an_error_in_a_job_stops_the_other_workers():
    before = set(multiprocessing.active_children())
    with pytest.raises(ValueError, match="non-negative"):
        list(map_jobs(time.sleep, [-1, 600, 600], workers=2))
    assert set(multiprocessing.active_children()) <= before


def test_a_dead_worker_is_explained():
    with pytest.raises(UserError, match="fewer --workers"):
        list(map_jobs(os._exit, [1, 1], workers=2))


def test_workers_die_with_a_killed_parent():
    program = """
import time
from surgical_jax.jobs.workers import map_jobs
for _ in map_jobs(time.sleep, [0, 600, 600], workers=2):
    print("working", flush=True)
"""
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as parent:
        assert parent.stdout.readline() == b"working\n"
        parent.kill()
        # The workers share this pipe, so it ends only when they have all gone.
        parent.communicate(timeout=60)
    assert parent.returncode == -signal.SIGKILL
