import contextlib
import itertools
import os
import shutil
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from input_pipeline import loader
from input_pipeline.loader import prefetched
from tests.support import runs


@pytest.mark.parametrize("has_memfd", [True, False])
def test_every_kind_of_array_arrives_unchanged(has_memfd, monkeypatch):
    if not has_memfd:
        monkeypatch.delattr(os, "memfd_create")
    grid = np.random.default_rng(0).normal(size=(5, 7))
    batch = {
        "bytes": np.arange(3, dtype=np.uint8),
        "plain": grid,
        "transposed": grid.T,
        "strided": grid[::2, ::3],
        "empty": np.zeros((0, 4)),
        "bfloat16": grid.astype(ml_dtypes.bfloat16),
        "number": 3,
    }
    found = loader.receive(loader.share(batch))
    assert list(found) == list(batch)
    for name, value in batch.items():
        np.testing.assert_array_equal(found[name], value, strict=True)
    assert found["plain"].ctypes.data % 64 == 0
    assert loader.receive(loader.share({"step": 1})) == {"step": 1}


def test_the_memory_is_freed_with_the_batch():
    def mapped():
        return Path("/proc/self/maps").read_text().count("/memfd:batch")

    before = mapped()
    batch = loader.receive(loader.share({"clips": np.ones(1000)}))
    assert mapped() == before + 1
    del batch
    assert mapped() == before


def load_batches_of_70_mb():
    def make(step):
        return {"clips": np.full(70 * 2**20, step, np.uint8), "lengths": np.arange(step)}

    assert shutil.disk_usage("/dev/shm").total == 64 * 2**20
    with contextlib.closing(prefetched(make, 3, 2)) as batches:
        for step, batch in enumerate(itertools.islice(batches, 3), start=3):
            assert all(np.array_equal(batch[name], array) for name, array in make(step).items())


@pytest.mark.integration
def test_workers_deliver_under_docker_s_64_mb():
    # The mount exists only for the child, in a namespace of its own.
    mount = 'mount -t tmpfs -o size=64m tmpfs /dev/shm && exec "$@"'
    small = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, "sh"]
    if not shutil.which("unshare") or subprocess.run([*small, "true"]).returncode:
        pytest.skip("this user may not make a mount namespace")
    program = "from tests.input_pipeline.test_shared_memory import *; load_batches_of_70_mb()"
    done = subprocess.run(
        [*small, sys.executable, "-c", program], cwd=runs.ROOT, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
