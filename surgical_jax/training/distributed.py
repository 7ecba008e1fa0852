"""Several hosts acting as one run."""

import contextlib
import json
import logging
import os
import socket
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from surgical_jax.cli import OUR_PACKAGES
from surgical_jax.errors import UserError
from surgical_jax.host import usable_cores
from surgical_jax.storage.files import to_json
from surgical_jax.training import gpus

log = logging.getLogger(__name__)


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


_HEARTBEAT_SECONDS = 30  # JAX's own 100 s is long to keep a cluster waiting for a dead host.


def _warn_if_out_of_reach(coordinator: str) -> None:
    """Debian and Ubuntu map a machine's own name to 127.0.1.1, which no other machine reaches."""
    name = coordinator.rpartition(":")[0]
    with contextlib.suppress(OSError):
        address = socket.gethostbyname(name)
        if address.startswith("127.") and name not in (address, "localhost"):
            log.warning(
                "On this machine %s means %s, so other machines cannot join. Give --coordinator "
                "one of the addresses that `hostname -I` prints.",
                name,
                address,
            )


def initialize(
    detect: bool, coordinator: str | None, num_processes: int | None, process_id: int | None
) -> None:
    """Joins the other hosts, found by JAX's detection or at an explicit address."""
    given = [value is not None for value in (coordinator, num_processes, process_id)]
    if not detect and not any(given):
        return
    explicit: dict[str, Any] = {}
    if any(given):
        if coordinator is None or num_processes is None or process_id is None:
            raise UserError("--coordinator, --num_processes and --process_id go together.")
        if not coordinator.rpartition(":")[2].isdigit() or ":" not in coordinator:
            raise UserError(f"--coordinator={coordinator} must have the form HOST:PORT.")
        if not 0 <= process_id < num_processes:
            raise UserError(f"--process_id must be from 0 to {num_processes - 1}.")
        if process_id == 0:
            _warn_if_out_of_reach(coordinator)
        explicit = {
            "coordinator_address": coordinator,
            "coordinator_bind_address": coordinator,
            "num_processes": num_processes,
            "process_id": process_id,
            "cluster_detection_method": "deactivate",
        }
    if not jax.config.values["jax_compilation_cache_dir"]:
        # Only the first host writes the cache. If it alone got a hit, GPU hosts could wait forever
        # for its share of the autotuning.
        jax.config.update("jax_enable_compilation_cache", False)
    jax.config.update("jax_enable_preemption_service", False)  # The loop handles SIGTERM itself.
    try:
        jax.distributed.initialize(
            heartbeat_timeout_seconds=_HEARTBEAT_SECONDS,
            shutdown_timeout_seconds=_HEARTBEAT_SECONDS,
            **explicit,
        )
    except ValueError as error:
        raise UserError(
            f"--distributed found no SLURM, Open MPI or TPU cluster ({error}). "
            "Under SLURM, start the command with srun. Elsewhere, give --coordinator, "
            "--num_processes and --process_id instead."
        ) from error
    gpus.take_share()
    if not is_first_host():
        os.environ["TQDM_DISABLE"] = "1"
        for package in OUR_PACKAGES:
            logging.getLogger(package).setLevel(logging.ERROR)
    on_every_host(True)  # Opens the connections while all hosts are known to be ready.


def warn_of_waste() -> None:
    """Says which GPUs, nodes or cores the run will leave idle. Every host must call it."""
    gpus.warn_if_idle()
    for warning in waste(jax.process_count()):
        log.warning("%s", warning)


def is_first_host() -> bool:
    return jax.process_index() == 0


def from_every_host(value: np.generic) -> np.ndarray:
    if jax.process_count() == 1:
        return np.array([value])
    return np.asarray(multihost_utils.process_allgather(value))


def on_every_host(condition: bool) -> bool:
    return bool(from_every_host(np.int32(condition)).all())


def on_first_host(work: Callable[[], Any]) -> Any:
    """Runs `work` once while the others wait. All get its JSON-like result, or its UserError."""
    if jax.process_count() == 1:
        return work()
    message = b""
    if is_first_host():
        try:
            message = to_json({"result": work()}).encode()
        except (UserError, OSError) as error:
            message = to_json({"error": str(error)}).encode()
    size = int(multihost_utils.broadcast_one_to_all(np.int32(len(message))))
    padded = np.frombuffer(message.ljust(size), np.uint8).astype(np.int32)
    reply = json.loads(np.uint8(multihost_utils.broadcast_one_to_all(padded)).tobytes())
    if "error" in reply:
        raise UserError(reply["error"])
    return reply["result"]
