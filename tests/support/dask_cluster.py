"""A Dask scheduler on loopback, with workers that are processes of their own."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

import pytest

_WORKER = """
import asyncio, sys
from distributed import Worker

async def work():
    async with Worker(
        sys.argv[1], host="127.0.0.1", nthreads=1, dashboard=False, dashboard_address="127.0.0.1:0"
    ) as worker:
        await worker.finished()

asyncio.run(work())
"""


@contextlib.contextmanager
def dask_cluster(folder, workers=2):
    """Yields the scheduler's address and the workers' processes, which run in `folder`."""
    distributed = pytest.importorskip("distributed")
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[2])}
    with contextlib.ExitStack() as stack:
        cluster = distributed.LocalCluster(
            n_workers=0,
            host="127.0.0.1",
            protocol="tcp://",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        )
        stack.enter_context(cluster)
        processes = []
        for _ in range(workers):
            command = [sys.executable, "-c", _WORKER, cluster.scheduler_address]
            process = stack.enter_context(subprocess.Popen(command, cwd=folder, env=environment))
            stack.callback(process.kill)
            processes.append(process)
        cluster.wait_for_workers(workers, timeout=120)
        yield cluster.scheduler_address, processes
