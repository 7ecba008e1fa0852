import functools
import itertools
import multiprocessing
import os
import re
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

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


@pytest.mark.parametrize("address", ["tcp://node.invalid:8786", "localhost.invalid:8786"])
def test_a_scheduler_that_is_open_to_the_network_is_refused_unasked(address, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)  # Nothing can try to connect.
    with pytest.raises(UserError, match="no tls:// address"):
        list(map_jobs(abs, [1], workers=1, scheduler=address))


IN_PLACE_OF_CURATE = """
import os, socket, ssl, sys
import dask, pytest
from surgical_jax.errors import UserError
from surgical_jax.jobs import workers

address, workers._CONNECT_SECONDS = sys.argv[1], 120
names = ["HOME", "OPENAI_API_KEY", "CAPTION_API_KEY"]
seen = list(workers.map_jobs(os.getenv, names, workers=1, scheduler=address))
assert seen == [os.environ["HOME"], None, None], seen

workers._CONNECT_SECONDS = 1  # It can only fail, and would try until this time is up.
with dask.config.set({"distributed.comm.tls.client.cert": None}):
    with pytest.raises(UserError, match="DASK_DISTRIBUTED__COMM__TLS"):
        list(workers.map_jobs(abs, [1], workers=1, scheduler=address))
# A client without the certificate is not even greeted.
context = ssl.create_default_context(cafile=os.environ["DASK_DISTRIBUTED__COMM__TLS__CA_FILE"])
context.check_hostname = False
plain = socket.create_connection(("127.0.0.1", int(address.rpartition(":")[2])))
try:
    assert not context.wrap_socket(plain).recv(1)
except (ssl.SSLError, ConnectionError):
    pass
"""


@pytest.mark.integration
def test_the_manual_s_cluster_serves_only_its_owner_and_holds_no_key(tmp_path):
    pytest.importorskip("distributed")
    root = Path(__file__).parents[2]
    manual = (root / "docs/how-to/curation.md").read_text()
    script = re.search(r"#!/bin/bash.*?(?=```)", manual, re.DOTALL)[0]
    with socket.create_server(("127.0.0.1", 0)) as free:
        script = script.replace("8786", str(free.getsockname()[1]))
    stand_ins = {
        r"^(source|hf|sleep) .*": "",
        r"hostname -I": "echo 127.0.0.1",
        r"srun dask worker": "dask worker --host 127.0.0.1",
        r"vidlpro curate .* --scheduler": 'python -c "$PROGRAM"',
    }
    for pattern, replacement in stand_ins.items():
        script, count = re.subn(pattern, replacement, script, flags=re.MULTILINE)
        assert count
    environment = os.environ | {
        "HOME": str(tmp_path),
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "PYTHONPATH": str(root),
        "PROGRAM": IN_PLACE_OF_CURATE,
        "OPENAI_API_KEY": "private",
        "CAPTION_API_KEY": "private",
    }
    done = subprocess.run(
        ["bash", "-c", script], env=environment, cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert not list(tmp_path.rglob("*.pem"))
