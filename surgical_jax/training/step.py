"""The one compiled train step."""

from typing import Any

import jax
import jax.numpy as jnp
import optax

from surgical_jax.nn.compilation import release_memory_after_compiling
from surgical_jax.nn.fusion import unfused
from surgical_jax.training.micro_batching import sum_over_parts
from surgical_jax.training.objective import Batch, Metrics, Objective
from surgical_jax.training.sharding import Placement
from surgical_jax.training.state import TrainState, shardings_of
from surgical_jax.weights import trees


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
