"""AdamW with warm-up, decay and clipping."""

import dataclasses
import math
from collections.abc import Callable, Iterable

import jax
import optax

from surgical_jax.errors import unknown
from surgical_jax.weights import trees

SCHEDULES = ("cosine", "linear", "constant", "plateau")
_PLATEAU_EPOCHS, _PLATEAU_FACTOR = 5, 0.8  # As in the code of PitVQA++'s authors.


@dataclasses.dataclass(frozen=True)
class OptimizerConfig:
    steps: int
    warmup_steps: int = 0
    learning_rate: float = 1e-4
    schedule: str = "cosine"
    beta1: float = 0.9
    beta2: float = 0.95
    weight_decay: float = 0.0
    clip_norm: float = 0.0  # 0 does not clip.


def make_schedule(config: OptimizerConfig) -> optax.Schedule:
    """The learning rate of each update, counted from 0. Warm-up starts above zero."""
    if config.schedule not in SCHEDULES:
        raise unknown("optimizer.schedule", config.schedule, SCHEDULES)
    peak, warmup = config.learning_rate, config.warmup_steps
    remaining = max(config.steps - warmup, 1)
    decay = {
        "cosine": optax.cosine_decay_schedule(peak, remaining),
        "linear": optax.linear_schedule(peak, 0.0, remaining),
    }.get(config.schedule, optax.constant_schedule(peak))
    if not warmup:
        return decay
    rise = optax.linear_schedule(peak / (warmup + 1), peak, warmup)
    return optax.join_schedules([rise, decay], [warmup])


def plateau_factor(scores: Iterable[tuple[int, float]], steps_per_epoch: float) -> float:
    """What the "plateau" schedule multiplies the rate by, after these (step, validation score)s.

    It depends on nothing else, so a resumed run finds it again from its log.
    """
    best, best_step, cuts, cuts_until_best = -math.inf, 0, 0, 0
    for step, score in scores:
        if score > best:
            best, best_step, cuts_until_best = score, step, cuts
        cuts = cuts_until_best + int((step - best_step) / steps_per_epoch / _PLATEAU_EPOCHS)
    return _PLATEAU_FACTOR**cuts


def make_optimizer(
    config: OptimizerConfig, rate_scale: Callable[[str], float]
) -> optax.GradientTransformation:
    def scaled(updates: trees.Params, _: object) -> trees.Params:
        return trees.nest(
            {name: x * rate_scale(name) for name, x in trees.flatten(updates).items()}
        )

    def matrices(params: trees.Params) -> trees.Params:
        # Biases, norms and gates are vectors, and are not decayed.
        return jax.tree.map(lambda x: x.ndim > 1, params)

    return optax.chain(
        optax.clip_by_global_norm(config.clip_norm) if config.clip_norm else optax.identity(),
        optax.adamw(
            make_schedule(config),
            config.beta1,
            config.beta2,
            weight_decay=config.weight_decay,
            mask=matrices,
        ),
        optax.stateless(scaled),  # type: ignore[arg-type]
    )
