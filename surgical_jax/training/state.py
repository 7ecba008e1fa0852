"""The training state, created straight into its shards."""

import collections
import logging
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from surgical_jax.errors import UserError
from surgical_jax.training.objective import Objective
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
