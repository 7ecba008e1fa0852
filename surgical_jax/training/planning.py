"""What `plan` finds out before a job waits for hours in a queue.

First, in seconds, what would stop the run from starting. Then what its step will need, found by
compiling it. Nothing is allocated or run.
"""

import collections
import dataclasses
import importlib.metadata
import math
import os
import re
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from surgical_jax.errors import UserError
from surgical_jax.storage import buckets
from surgical_jax.training import recipe
from surgical_jax.training.objective import Batch, Objective
from surgical_jax.training.optimizer import make_optimizer
from surgical_jax.training.run_config import RunConfig
from surgical_jax.training.sharding import Placement
from surgical_jax.training.step import TrainState, abstract_state, make_step, parameter_counts
from surgical_jax.training.trackers.clients import named_trackers
from surgical_jax.weights.named_models import fetch
from surgical_jax.weights.sources import needs_download


@dataclasses.dataclass
class Readiness:
    missing: list[str] = dataclasses.field(default_factory=list)  # Each would stop training.
    notes: list[str] = dataclasses.field(default_factory=list)

    def attempt(self, key: str, check: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return check(*arguments)
        except UserError as error:
            self.missing.append(f"{key}: {error}")
            return None


def _weight_sources(config: RunConfig) -> dict[str, str]:
    if config.train.init_from:
        return {"train.init_from": config.train.init_from}
    model = config["model"]
    return {f"model.{key}": model[key] for key in model if key.endswith("_init") and model[key]}


def _has_accelerator_plugin() -> bool:
    names = (found.name or "" for found in importlib.metadata.distributions())
    return any(re.fullmatch(r"libtpu.*|jax[-_](cuda|rocm)\d*[-_]pjrt", name) for name in names)


def check_readiness(
    config: RunConfig,
    workdir: str,
    open_weights: Callable[[Any], object],
    open_records: Callable[[str], object],
    download: bool,
) -> Readiness:
    """Tries what the start of a run would, and lists every failure.

    Args:
        config: The run's config.
        workdir: Its workdir, or "".
        open_weights: The model's own loader, which matches every tensor's name and shape.
        open_records: The model's own reader of a records folder's description.
        download: Whether to fetch weights from the hub. If not, the hub is asked if it has them.
    """
    found = Readiness()
    for key, source in _weight_sources(config).items():
        place = found.attempt(key, fetch, source)
        if place and found.attempt(key, needs_download, place) and not download:
            found.notes.append(
                f"{source} is not downloaded yet. For compute nodes with no network, fetch it now "
                "by adding --check."
            )
    if not (found.missing or found.notes):
        found.attempt("The model", open_weights, config)
    if config.data.path:
        found.attempt("data.path", open_records, config.data.path)
    if buckets.is_bucket(workdir):
        found.attempt("--workdir", buckets.names, workdir)
    found.attempt("train.report_to", named_trackers, config.train.report_to)
    if config.preset == "paper" and not _has_accelerator_plugin():
        found.notes.append(
            "This installation of JAX can use only the CPU. In the surgical-jax folder, run: "
            'pip install ".[cuda]" or ".[tpu]"'
        )
    return found


GIB = 2**30
_TPU_MEMORY_GIB = {"TPU v4": 32, "TPU v5 lite": 16, "TPU v5": 95, "TPU v6 lite": 32}
_TPU_CUBES = {4: "2x2x1", 8: "2x2x2", 16: "2x2x4", 32: "2x4x4", 64: "4x4x4", 128: "4x4x8"}
_TPU_SQUARES = {4: "2x2", 8: "2x4", 16: "4x4", 32: "4x8", 64: "8x8", 128: "8x16", 256: "16x16"}
_COLLECTIVE = re.compile(
    r" (all-reduce|all-gather|reduce-scatter|all-to-all|collective-permute)(?:-start)?\("
)


def tpu_devices(name: str) -> Sequence[Any]:
    """The devices of a slice such as v4-8 or v4:2x2x1. They can be compiled for, and no more."""
    topology = name
    if slice_name := re.fullmatch(r"(v4|v5p|v5e|v6e)-(\d+)", name):
        kind, size = slice_name[1], int(slice_name[2])
        # The names of v4 and v5p slices count cores, two to a chip.
        shape = _TPU_CUBES.get(size // 2) if kind in ("v4", "v5p") else _TPU_SQUARES.get(size)
        topology = f"{kind}:{shape}"
    if not re.fullmatch(r"v\w+:\d+(x\d+)+", topology):
        raise UserError(
            f"Unknown topology {name!r}. Give a slice such as v4-8, v4-32, v5e-8 or v6e-16, or "
            "its chips as in v4:2x2x4."
        )
    # Without these, libtpu asks a cloud metadata server about the machine.
    os.environ.update(
        TPU_SKIP_MDS_QUERY="1", TPU_WORKER_HOSTNAMES="localhost", TPU_ACCELERATOR_TYPE="v4-8"
    )
    jax.config.update("jax_platforms", "cpu")
    from jax.experimental import topologies

    # As on the real machines, where the two cores of such a chip are one device.
    chips = {"chip_config_name": "megacore"} if topology.startswith(("v4:", "v5p:")) else {}
    try:
        return topologies.get_topology_desc(topology, "tpu", **chips).devices
    except (RuntimeError, NotImplementedError) as error:
        raise UserError(
            f"Cannot compile for {name} ({str(error).partition(chr(10))[0]}). It needs libtpu: "
            'in the surgical-jax folder, run: pip install ".[tpu]"'
        ) from error


def device_memory(device: Any, count: int) -> int | None:
    """The bytes that JAX may use on one of `count` such devices."""
    if device.platform == "cpu":
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // count
    if device.device_kind in _TPU_MEMORY_GIB:
        return _TPU_MEMORY_GIB[device.device_kind] * GIB
    return (device.memory_stats() or {}).get("bytes_limit")


def product_flops(jaxpr: Any) -> int:
    """The work of all matrix products. XLA's own count takes a loop's body only once."""
    total = 0
    for equation in jaxpr.eqns:
        if equation.primitive.name == "dot_general":
            (summed, _), _ = equation.params["dimension_numbers"]
            depth = math.prod(equation.invars[0].aval.shape[axis] for axis in summed)
            total += 2 * depth * equation.outvars[0].aval.size
        total += max(map(product_flops, equation.params.get("branches", ())), default=0)
        for inner in equation.params.values():
            if hasattr(inner, "eqns"):
                total += equation.params.get("length", 1) * product_flops(inner)
    return total


def trace_step(
    config: RunConfig, objective: Objective, batch: Batch, placement: Placement
) -> tuple[Any, TrainState]:
    """The trainer's own step, traced on shapes, with its abstract state."""
    recipe.check_config(config, placement)
    optimizer = make_optimizer(recipe.optimizer_settings(config, 100), objective.rate_scale)
    state = abstract_state(objective, optimizer, placement)
    numbers = jax.ShapeDtypeStruct((config.train.batch_size,), np.int32)
    batch = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=placement.by_rows),
        batch | {"example": numbers, "stop": numbers},
    )
    step = make_step(objective, optimizer, placement, state, config.train.micro_batches)
    return step.trace(state, batch, config.seed), state


def compile_quickly(lowered: Any) -> Any:
    """For a TPU. Tuning every kernel of a full-size step takes over 20 GB, and a plan runs none."""
    # JAX 0.11.2 dropped the first of these names.
    effort: dict[str, Any] = (
        {"exec_time_optimization_effort": -1.0}
        if "jax_exec_time_optimization_effort" in jax.config.values
        else {"optimization_level": "O0"}
    )
    try:
        return lowered.compile(effort | {"xla_tpu_enable_deduplicated_calls": "ENABLED"})
    except jax.errors.JaxRuntimeError as error:
        if "No such compile option" not in str(error):  # libtpu's options come and go too.
            raise
        return lowered.compile(effort)


def memory_needed(compiled: Any) -> int:
    """Bytes on each device, by the compiler's count. Donated inputs become the outputs."""
    use = compiled.memory_analysis()
    outputs = use.output_size_in_bytes - use.alias_size_in_bytes
    return use.argument_size_in_bytes + use.temp_size_in_bytes + outputs


def plan(
    config: RunConfig,
    objective: Objective,
    batch: Batch,
    placement: Placement,
    capacity: int | None,
    tuned: bool = False,
) -> dict[str, Any]:
    """Memory is in bytes on one device, and FLOPs are for the global batch."""
    traced, state = trace_step(config, objective, batch, placement)
    device = placement.mesh.devices.flat[0]
    capacity = capacity or device_memory(device, placement.mesh.size)
    held = sum(
        math.prod(x.sharding.shard_shape(x.shape)) * x.dtype.itemsize
        for x in jax.tree.leaves(state)
    )
    needed, collectives = None, None
    try:
        quickly = device.platform == "tpu" and not tuned
        compiled = compile_quickly(traced.lower()) if quickly else traced.lower().compile()
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        fits: bool | None = False
        if used := re.search(r"Used ([\d.]+)([GT]) of", str(error)):
            needed = int(float(used[1]) * GIB * (1024 if used[2] == "T" else 1))
    else:
        needed = memory_needed(compiled)
        collectives = dict(collections.Counter(_COLLECTIVE.findall(compiled.as_text())))
        fits = needed <= capacity if capacity else None
    return {
        "device": device.device_kind,
        "mesh": dict(placement.mesh.shape),
        "batch_size": config.train.batch_size,
        "dtype": recipe.compute_settings(config).dtype,
        "parameters": parameter_counts(state),
        "memory": {"state": held, "total": needed, "capacity": capacity},
        "flops": product_flops(traced.jaxpr),
        "collectives": collectives,
        "fits": fits,
        "advice": recipe.memory_advice(config, placement) if fits is False else [],
    }


def describe(found: dict[str, Any]) -> str:
    def size(count: int | None) -> str:
        return "unknown" if count is None else f"{count / GIB:.2f} GiB"

    memory, mesh = found["memory"], found["mesh"]
    trained, frozen = (
        sum(c[r] for c in found["parameters"].values()) for r in ("trained", "frozen")
    )
    exchanges = ", ".join(f"{count} {name}" for name, count in (found["collectives"] or {}).items())
    verdict = {
        True: "It fits.",
        False: "It does not fit. Try:",
        None: "Compare that with your device.",
    }
    exchanges = exchanges or ("unknown" if found["collectives"] is None else "none")
    return "\n".join(
        [
            f"Devices      {math.prod(mesh.values())} x {found['device']} "
            f"({', '.join(f'{axis} {count}' for axis, count in mesh.items())})",
            f"Step         batch {found['batch_size']}, {found['dtype']}, "
            f"{found['flops'] / 1e12:.3g} TFLOP of matrix products",
            f"Parameters   {trained:,} trained, {frozen:,} frozen",
            f"Collectives  {exchanges}",
            f"Memory       {size(memory['total'])} of {size(memory['capacity'])} on each device, "
            f"with {size(memory['state'])} of weights and optimizer state",
            verdict[found["fits"]],
            *(f"  {line}" for line in found["advice"]),
        ]
    )
