"""The training state, created straight into its shards, and the one compiled step that moves it."""

import collections
import logging
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from surgical_jax.errors import UserError
from surgical_jax.nn.compilation import release_memory_after_compiling
from surgical_jax.nn.fusion import unfused
from surgical_jax.training.objective import Batch, Metrics, Objective, sum_over_parts
from surgical_jax.training.sharding import Placement, put
from surgical_jax.weights import trees
from surgical_jax.weights.mapping import LazyParams
from surgical_jax.weights.trees import Params

log = logging.getLogger(__name__)


class TrainState(NamedTuple):
    """Frozen parameters stand apart, so they get no gradients and no optimizer state."""

    step: Any
    trained: Params
    frozen: Params
    optimizer: Any

    @property
    def params(self) -> Params:
        return trees.nest(trees.flatten(self.frozen) | trees.flatten(self.trained))


def _state(
    params: Params, objective: Objective, optimizer: optax.GradientTransformation
) -> TrainState:
    flat = trees.flatten(params)
    trained = trees.nest({name: x for name, x in flat.items() if objective.trains(name)})
    frozen = trees.nest({name: x for name, x in flat.items() if not objective.trains(name)})
    if not trained:
        raise UserError("The config freezes every parameter, so there is nothing to train.")
    return TrainState(jnp.zeros((), jnp.int32), trained, frozen, optimizer.init(trained))


def abstract_state(
    objective: Objective, optimizer: optax.GradientTransformation, placement: Placement
) -> TrainState:
    """The state's shapes and shardings, with nothing allocated."""
    shapes = jax.eval_shape(lambda: _state(objective.init(jax.random.key(0)), objective, optimizer))
    return jax.tree.map(
        lambda x, sharding: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding),
        shapes,
        placement.shardings(shapes),
    )


def shardings_of(tree: Any) -> Any:
    return jax.tree.map(lambda x: x.sharding, tree)


def initial_state(
    objective: Objective,
    optimizer: optax.GradientTransformation,
    abstract: TrainState,
    pretrained: LazyParams,
    seed: int,
) -> TrainState:
    """Reads pretrained tensors one at a time into their shards, and draws the rest."""
    targets = trees.flatten(abstract.params)
    loaded = {name: put(read(), targets[name].sharding) for name, read in pretrained.items()}
    if loaded:
        new = _grouped(targets.keys() - loaded.keys()) or "none"
        log.info("Loaded %d pretrained tensors. New parameters: %s.", len(loaded), new)

    def complete(loaded: Params, seed: jax.Array) -> TrainState:
        drawn = trees.flatten(objective.init(jax.random.key(seed)))
        return _state(trees.nest(drawn | loaded), objective, optimizer)

    return jax.jit(complete, out_shardings=shardings_of(abstract), donate_argnums=0)(loaded, seed)


def with_values(state: TrainState, values: Params) -> TrainState:
    """The state with some parameters, named flatly, replaced by NumPy arrays."""

    def replaced(params: Params) -> Params:
        flat = trees.flatten(params)
        for name in flat.keys() & values.keys():
            flat[name] = put(values[name].astype(flat[name].dtype), flat[name].sharding)
        return trees.nest(flat)

    return state._replace(trained=replaced(state.trained), frozen=replaced(state.frozen))


def _grouped(names: Iterable[str]) -> str:
    modules = (
        re.sub(r"(/(query|key|value|out))?/(kernel|bias|scale)$", "", name) for name in names
    )
    return ", ".join(sorted({re.sub(r"_\d+", "_*", module) for module in modules}))


def parameter_counts(state: TrainState) -> dict[str, dict[str, int]]:
    """How many parameters train and how many are frozen, in each top-level part."""
    counts: dict[str, dict[str, int]] = collections.defaultdict(lambda: {"trained": 0, "frozen": 0})
    for role in ("trained", "frozen"):
        for name, x in trees.flatten(getattr(state, role)).items():
            counts[name.partition("/")[0]][role] += x.size
    return dict(sorted(counts.items()))


def describe_parameters(state: TrainState) -> str:
    counts = parameter_counts(state)
    counts["total"] = {
        role: sum(c[role] for c in counts.values()) for role in ("trained", "frozen")
    }
    lines = [f"{'Parameters':<20}{'trained':>14}{'frozen':>14}"]
    lines += [f"  {part:<18}{c['trained']:>14,}{c['frozen']:>14,}" for part, c in counts.items()]
    return "\n".join(lines)


def gradients(
    objective: Objective, state: TrainState, batch: Batch, key: jax.Array, micro_batches: int = 1
) -> tuple[trees.Params, Metrics]:
    def loss(trained: trees.Params, part: Batch) -> tuple[jax.Array, Metrics]:
        value, terms = objective.loss(state._replace(trained=trained).params, part, key)
        return value, terms | {"loss": value}

    return sum_over_parts(
        lambda part: jax.grad(loss, has_aux=True)(state.trained, part),
        batch,
        micro_batches if objective.additive else 1,
    )


def _with_norm(grads: trees.Params) -> tuple[trees.Params, jax.Array]:
    """Each gradient is tied to its sum of squares, so that a CPU sums it while it is in cache."""
    leaves, tree = jax.tree.flatten(grads)
    tied = [unfused((leaf, jnp.sum(leaf * leaf))) for leaf in leaves]
    same, squares = zip(*tied, strict=True)
    return jax.tree.unflatten(tree, same), jnp.sqrt(sum(squares))


def make_step(
    objective: Objective,
    optimizer: optax.GradientTransformation,
    placement: Placement,
    abstract: TrainState,
    micro_batches: int = 1,
) -> Any:
    """Returns the jitted `(state, batch, seed) -> (state, metrics)`, which consumes its state."""

    def train_step(state: TrainState, batch: Batch, seed: jax.Array) -> tuple[TrainState, Metrics]:
        key = jax.random.fold_in(jax.random.fold_in(jax.random.key(seed), 1), state.step)
        grads, metrics = gradients(objective, state, batch, key, micro_batches)
        grads = jax.lax.with_sharding_constraint(grads, shardings_of(abstract.trained))
        grads, metrics["gradient_norm"] = _with_norm(grads)
        updates, moments = optimizer.update(grads, state.optimizer, state.trained)
        if "rate_factor" in batch:  # It follows validation, so the schedule cannot know it.
            updates = jax.tree.map(lambda update: update * batch["rate_factor"][0], updates)
        updated = trees.flatten(optax.apply_updates(state.trained, updates))  # type: ignore[arg-type]
        trained = trees.nest(objective.constrain(updated))
        # The throughput count and any host's request to stop travel with the metrics, so that
        # all hosts learn them at the same step with no extra communication.
        metrics |= {name: batch[name].sum() for name in ("count", "stop") if name in batch}
        return TrainState(state.step + 1, trained, state.frozen, moments), metrics

    release_memory_after_compiling()
    outputs = (shardings_of(abstract), placement.replicated)
    return placement.jit(train_step, out_shardings=outputs, donate_argnums=0)
