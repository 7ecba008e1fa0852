"""The loss on answer tokens, and which parameters train."""

import functools

import jax.numpy as jnp
import optax
from jaxtyping import Array

from pitvqa_jax.modeling.model import PitVqa, Text, init_params, is_adapter
from surgical_jax.nn.noise import example_seeds
from surgical_jax.training.objective import Batch, Metrics, Objective, all_but
from surgical_jax.weights.trees import Params


def answer_loss(
    model: PitVqa, params: Params, batch: Batch, key: Array, vision_trains: bool = True
) -> tuple[Array, Metrics]:
    """Cross-entropy on the answer tokens, as a weighted sum over rows.

    A row is one frame ("image", or its stored "features") with its question-answer pairs packed end
    to end. `training.packing.pack` makes it.
    """
    examples, features = example_seeds(key, batch["example"]), batch.get("features")
    if features is None:
        # A frozen encoder has no dropout, so that keeping its features changes nothing.
        dropped = examples if vision_trains else None
        features = model.run("encode_images", params, batch["image"], dropped)
    text = Text(*(batch[field] for field in Text._fields))
    logits = model.run("__call__", params, features, text, batch["picks"], examples)
    losses = optax.softmax_cross_entropy_with_integer_labels(logits, batch["targets"])
    wrong = logits.argmax(-1) != batch["targets"]
    return jnp.sum(losses * batch["weights"]), {"token_error": jnp.sum(wrong * batch["weights"])}


def make_objective(
    model: PitVqa, frozen: tuple[str, ...] = (), adapter_rate_scale: float = 1.0
) -> Objective:
    """The loss and what it trains. GPT-2's own weights train only under the method "full".

    Parameters whose names begin with one of `frozen` do not train.
    """

    def trains(name: str) -> bool:
        own = name.startswith("decoder/") and not is_adapter(name)
        return all_but(frozen)(name) and (not own or model.config.adapters.method == "full")

    def rate_scale(name: str) -> float:
        return adapter_rate_scale if is_adapter(name) or name.startswith("bridge/") else 1.0

    return Objective(
        init=functools.partial(init_params, model.config),
        loss=functools.partial(answer_loss, model, vision_trains=trains("vision/")),
        trains=trains,
        rate_scale=rate_scale,
        additive=True,
    )
