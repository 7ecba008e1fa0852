"""The device mesh, and the one table that says how parameters are split over it."""

import dataclasses
import functools
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from surgical_jax.errors import UserError
from surgical_jax.nn.compilation import compiler_options
from surgical_jax.training.objective import Batch

AXES = ("data", "fsdp", "model")
BATCH_AXES = ("data", "fsdp")

# The first pattern that ends a name applies. A block's first matrix is split by its outputs and
# its second by its inputs, so tensor parallelism costs one sum a block.
RULES = (
    (r"/(query|key|value|qkv|gate|up)/kernel", ("fsdp", "model")),
    (r"/(query|key|value|qkv|gate|up)/bias", ("model",)),
    (r"/(out|down)/kernel", ("model", "fsdp")),
    # By width: GPT-2's 50,257 words divide by nothing useful.
    (r"/words", (None, ("fsdp", "model"))),
    (r"/kernel", ("fsdp", None)),
)


def make_mesh(sizes: Mapping[str, int], devices: Sequence[Any] | None = None) -> Mesh:
    """A (data, fsdp, model) mesh. A size of -1 takes the remaining devices."""
    devices = jax.devices() if devices is None else devices
    shape = [sizes[axis] for axis in AXES]
    named = ", ".join(f"mesh.{axis}={size}" for axis, size in zip(AXES, shape, strict=True))
    if shape.count(-1) > 1 or any(size < 1 and size != -1 for size in shape):
        raise UserError(f"{named}: sizes must be positive, and at most one may be -1.")
    rest = max(len(devices) // math.prod(size for size in shape if size > 0), 1)
    shape = [rest if size == -1 else size for size in shape]
    if math.prod(shape) != len(devices):
        raise UserError(
            f"{named} does not fit the {len(devices)} device(s) here. The sizes must multiply to "
            "the number of devices; -1 takes those that remain."
        )
    if devices[0].platform == "tpu":
        from jax.experimental import mesh_utils

        grid = mesh_utils.create_device_mesh(shape, devices, allow_split_physical_axes=True)
    else:  # Neighbours on the last axis share a host, where the links are fastest.
        grid = np.reshape(sorted(devices, key=lambda d: (d.process_index, d.id)), shape)
    return Mesh(grid, AXES, axis_types=(AxisType.Auto,) * len(AXES))


def partition(name: str, shape: Sequence[int], mesh: Mesh) -> PartitionSpec:
    """A parameter's split. An axis that does not divide evenly stays whole."""
    for pattern, axes in RULES:
        if len(axes) == len(shape) and re.search(f"{pattern}$", f"/{name}"):
            counts = [math.prod(mesh.shape[a] for a in np.atleast_1d(x)) if x else 1 for x in axes]
            even = [
                count > 1 and size % count == 0 for size, count in zip(shape, counts, strict=True)
            ]
            if any(even):
                return PartitionSpec(*(a if ok else None for a, ok in zip(axes, even, strict=True)))
            break
    return PartitionSpec()


@dataclasses.dataclass(frozen=True)
class Placement:
    """Puts parameters and batches on a mesh, and runs functions there."""

    mesh: Mesh

    @property
    def batch_shards(self) -> int:
        return math.prod(self.mesh.shape[axis] for axis in BATCH_AXES)

    @property
    def by_rows(self) -> NamedSharding:
        return NamedSharding(self.mesh, PartitionSpec(BATCH_AXES))

    @property
    def replicated(self) -> NamedSharding:
        return NamedSharding(self.mesh, PartitionSpec())

    def shardings(self, tree: Any) -> Any:
        """For parameters, and for optimizer state that mirrors them."""

        def sharding(path: Any, leaf: Any) -> NamedSharding:
            name = jax.tree_util.keystr(path, simple=True, separator="/")
            return NamedSharding(self.mesh, partition(name, leaf.shape, self.mesh))

        return jax.tree.map_with_path(sharding, tree)

    def local_rows(self, batch_size: int) -> np.ndarray:
        """The rows of a global batch that this host's devices hold."""
        pieces = self.by_rows.addressable_devices_indices_map((batch_size,)).values()
        rows = np.arange(batch_size)
        return np.unique(np.concatenate([rows[piece] for piece in pieces]))

    def put_batch(self, local: Batch, batch_size: int) -> Batch:
        """A global batch, from each host's `local_rows`."""
        return jax.tree.map(
            lambda x: jax.make_array_from_process_local_data(
                self.by_rows, np.asarray(x), (batch_size, *x.shape[1:])
            ),
            local,
        )

    def jit(self, function: Callable[..., Any], **options: Any) -> Any:
        """Compiles for the mesh, with activations split by batch. Every host gets the outputs."""

        @functools.wraps(function)
        def on_mesh(*args: Any) -> Any:
            if self.mesh.size == 1:
                return function(*args)
            rules = nn.logical_axis_rules((("batch", BATCH_AXES),))
            with jax.sharding.use_abstract_mesh(self.mesh.abstract_mesh), rules:
                return function(*args)

        on_cpu = self.mesh.devices.flat[0].platform == "cpu"
        tuning = compiler_options(training=True) if on_cpu else {}
        defaults: dict[str, Any] = {"out_shardings": self.replicated, "compiler_options": tuning}
        return jax.jit(on_mesh, **(defaults | options))

    def map_examples(
        self,
        function: Callable[[Batch], Any],
        read: Callable[[np.ndarray], Batch],
        count: int,
        batch_size: int,
        micro_batches: int = 1,
    ) -> Iterator[Any]:
        """Runs a function from `jit` over `count` examples in order, and each counts once.

        `read(indices)` loads this host's share. The last batch is filled up with repeats, which
        its "valid" marks as False. Yields NumPy outputs with a row for each real example.
        """
        multiple = self.batch_shards * micro_batches
        batch_size = math.ceil(min(batch_size, max(count, 1)) / multiple) * multiple
        rows = self.local_rows(batch_size)

        def fetched(outputs: Any, start: int) -> Any:
            return jax.tree.map(lambda x: np.asarray(x)[: count - start], outputs)

        running = None
        for start in range(0, count, batch_size):
            batch = read(np.minimum(start + rows, count - 1))
            batch |= {"valid": start + rows < count, "example": rows.astype(np.int32)}
            outputs = function(self.put_batch(batch, batch_size))
            if running:
                yield fetched(*running)
            running = outputs, start
        if running:
            yield fetched(*running)

    def to_host(self, tree: Any) -> Any:
        """Whole NumPy copies, gathered one array at a time. Every host must call it."""
        gather = jax.jit(lambda x: x, out_shardings=self.replicated)

        def whole(x: Any) -> np.ndarray:
            return np.asarray(x if getattr(x, "is_fully_addressable", True) else gather(x))

        return jax.tree.map(whole, tree)


def put(array: np.ndarray, sharding: NamedSharding) -> jax.Array:
    """Sends each local device its own part only."""
    return jax.make_array_from_callback(array.shape, sharding, lambda index: array[index])
