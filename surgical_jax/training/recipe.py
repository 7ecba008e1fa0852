"""Reads the config keys that both models share, and checks them before anything is compiled."""

import math

from surgical_jax.errors import UserError, unknown
from surgical_jax.nn.attention import KERNELS
from surgical_jax.nn.layers import Compute, default_dtype
from surgical_jax.training.optimizer import SCHEDULES, OptimizerConfig
from surgical_jax.training.run_config import RunConfig
from surgical_jax.training.sharding import Placement

_LOWEST = {
    "seed": 0,
    "data.workers": 0,
    "train.steps": 1,
    "train.batch_size": 1,
    "train.micro_batches": 1,
    "train.log_every": 1,
    "train.eval_every": 0,
    "train.checkpoint_every": 1,
    "train.keep_checkpoints": 1,
    "optimizer.learning_rate": 0,
    "optimizer.warmup_epochs": 0,
    "optimizer.weight_decay": 0,
    "optimizer.clip_norm": 0,
}
_CHOICES = {
    "train.dtype": ("auto", "float32", "bfloat16"),
    "train.attention": KERNELS,
    "optimizer.schedule": SCHEDULES,
}


def check_range(config: RunConfig, key: str, lowest: float, highest: float = math.inf) -> None:
    if not lowest <= config[key] <= highest:
        allowed = f"at least {lowest}" if highest == math.inf else f"from {lowest} to {highest}"
        raise UserError(f"{key} is {config[key]}, and must be {allowed}.")


def check_config(config: RunConfig, placement: Placement) -> None:
    for key, lowest in _LOWEST.items():
        if config[key] is not None:
            check_range(config, key, lowest)
    check_range(config, "seed", 0, 2**31 - 1)
    check_range(config, "optimizer.beta1", 0, 0.999999)
    check_range(config, "optimizer.beta2", 0, 0.999999)
    if config.train.steps is None and not config.train.epochs > 0:
        raise UserError(f"train.epochs is {config.train.epochs}, and must be above 0.")
    for key, choices in _CHOICES.items():
        if config[key] not in choices:
            raise unknown(key, config[key], choices)
    batch, parts = config.train.batch_size, config.train.micro_batches
    multiple = placement.batch_shards * parts
    if batch % multiple:
        raise UserError(
            f"train.batch_size={batch} does not fit the mesh: it must be a multiple of {multiple} "
            f"(mesh.data x mesh.fsdp = {placement.batch_shards}, times train.micro_batches = "
            f"{parts}). Try {math.ceil(batch / multiple) * multiple}."
        )


def compute_settings(config: RunConfig) -> Compute:
    dtype = default_dtype() if config.train.dtype == "auto" else config.train.dtype
    return Compute(dtype, config.train.remat, config.train.attention)


def total_steps(config: RunConfig, steps_per_epoch: float) -> int:
    return config.train.steps or math.ceil(config.train.epochs * steps_per_epoch)


def optimizer_settings(config: RunConfig, steps_per_epoch: float) -> OptimizerConfig:
    settings = config.optimizer
    steps = total_steps(config, steps_per_epoch)
    return OptimizerConfig(
        steps=steps,
        # A run cut short by train.steps should not be all warm-up.
        warmup_steps=min(round(settings.warmup_epochs * steps_per_epoch), steps // 5),
        learning_rate=settings.learning_rate,
        schedule=settings.schedule,
        beta1=settings.beta1,
        beta2=settings.beta2,
        weight_decay=settings.weight_decay,
        clip_norm=settings.clip_norm,
    )


def memory_advice(config: RunConfig, placement: Placement) -> list[str]:
    """What to change when a step does not fit. None of these changes the result."""
    advice = []
    per_device = config.train.batch_size // placement.batch_shards
    parts = config.train.micro_batches
    if not config.train.remat:
        advice.append("--config.train.remat=True recomputes activations in place of keeping them.")
    if more := next((n for n in range(2 * parts, per_device + 1) if per_device % n == 0), None):
        advice.append(
            f"--config.train.micro_batches={more} works on {per_device // more} examples a device "
            "at a time, with the same loss."
        )
    if placement.mesh.shape["data"] > 1:
        advice.append(
            "--config.mesh.data=1 --config.mesh.fsdp=-1 splits the weights and the optimizer's "
            "state over the devices."
        )
    return advice or ["Use more devices, freeze more layers or lower the resolution."]
