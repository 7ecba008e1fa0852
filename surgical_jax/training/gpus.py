"""Divides each machine's GPUs among its processes, and says when one would be idle.

Left to itself, JAX gives a SLURM task the one GPU numbered SLURM_LOCALID, however many the task
can see, and gives every process with an explicit coordinator all of them.
"""

import ctypes
import json
import logging
import os

import jax

from surgical_jax.errors import UserError

log = logging.getLogger(__name__)
_DRIVER = "libcuda.so.1"
_WAIT_MILLISECONDS = 300_000
_USERS_CHOICE = "JAX_LOCAL_DEVICE_IDS"


def visible() -> list[str]:
    """The UUIDs of the NVIDIA GPUs that this process can use, in the order that JAX numbers them.

    The driver is asked, because CUDA_VISIBLE_DEVICES=0 may name another GPU in each task's cgroup.
    """
    count, device, uuid = ctypes.c_int(), ctypes.c_int(), ctypes.create_string_buffer(16)
    try:
        driver = ctypes.CDLL(_DRIVER)
        read_uuid = driver.cuDeviceGetUuid_v2  # v1 gives all MIG slices of a card one UUID.
    except (OSError, AttributeError):
        return []
    if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        return []
    found = []
    for number in range(count.value):
        if driver.cuDeviceGet(ctypes.byref(device), number) or read_uuid(uuid, device):
            return []
        found.append(uuid.raw.hex())
    return found


def visible_to_each_process() -> list[list[str]]:
    """By process index. Asked of the coordinator, since JAX's own collectives would take GPUs."""
    from jax._src.distributed import global_state as cluster

    if cluster.client is None:
        return [visible()]
    key = "surgical_jax/visible_gpus/{}".format
    cluster.client.key_value_set(
        key(cluster.process_id), json.dumps(visible()), allow_overwrite=True
    )
    return [
        json.loads(cluster.client.blocking_key_value_get(key(process), _WAIT_MILLISECONDS))
        for process in range(cluster.num_processes)
    ]


def shares(seen: list[list[str]]) -> list[list[str]]:
    """The GPUs of each process, given those that it sees. Processes divide the same ones equally.

    With fewer GPUs than processes, each gets none.
    """
    found = []
    for process, gpus in enumerate(seen):
        sharing = [index for index, theirs in enumerate(seen) if set(theirs) == set(gpus)]
        rank, each = sharing.index(process), len(gpus) // len(sharing)
        found.append(seen[sharing[0]][rank * each : (rank + 1) * each])
    return found


def take_share() -> None:
    """Call after `jax.distributed.initialize`, and before anything has used a device."""
    from jax._src.distributed import global_state as cluster

    seen = visible_to_each_process()
    only_cpu = jax.config.values["jax_platforms"] == "cpu"
    if not any(seen) or os.environ.get(_USERS_CHOICE) or only_cpu:
        return
    taken, process = shares(seen), cluster.process_id
    counts = [len(share) for share in taken]
    if not all(counts) or len(set(counts)) > 1:
        raise UserError(
            "Every process needs the same number of GPUs of its own, and these would have "
            f"{', '.join(map(str, counts))}. Ask for as many on each machine, and start one "
            "process for each machine or for each GPU. To use none, set JAX_PLATFORMS=cpu."
        )
    numbers = sorted(map(seen[process].index, taken[process]))
    jax.config.update("jax_cuda_visible_devices", ",".join(map(str, numbers)))


def warn_if_idle() -> None:
    """Every process must call it."""
    total = len({gpu for gpus in visible_to_each_process() for gpu in gpus})
    if total and jax.default_backend() != "gpu":
        log.warning(
            "%d visible GPU(s) will be idle, because JAX is running on the %s. Unset "
            'JAX_PLATFORMS, or in the surgical-jax folder run: pip install ".[cuda]"',
            total,
            jax.default_backend().upper(),
        )
    elif total > jax.device_count():
        log.warning(
            "%d of the %d visible GPUs will be idle. Start one process for each machine, or a "
            "number that divides its GPUs evenly, and unset %s.",
            total - jax.device_count(),
            total,
            _USERS_CHOICE,
        )
