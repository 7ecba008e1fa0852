"""This project's own train step, embedding and generation, with random weights."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.workload import Contender, Workload
from pitvqa_jax.inference import fixed_shapes
from pitvqa_jax.modeling import generate
from pitvqa_jax.modeling import model as pitvqa
from pitvqa_jax.modeling import objective as answer_objective
from pitvqa_jax.modeling.adapters import AdapterConfig
from pitvqa_jax.modeling.gpt2 import Gpt2Config
from pitvqa_jax.training.packing import pack, round_up
from surgical_jax.nn.bert import BertConfig
from surgical_jax.nn.layers import Compute, default_dtype
from surgical_jax.nn.prediction import compute_for, ready_to_predict, resolve_dtype
from surgical_jax.nn.vit import BEIT_BASE, VitConfig
from surgical_jax.training.objective import Batch, Objective
from surgical_jax.training.optimizer import OptimizerConfig, make_optimizer
from surgical_jax.training.planning import product_flops
from surgical_jax.training.sharding import Placement, make_mesh, put
from surgical_jax.training.step import TrainState, abstract_state, make_step
from surgical_jax.weights import trees
from vidlpro_jax.inference.fixed_shapes import embed_clips
from vidlpro_jax.modeling import model as vidlpro
from vidlpro_jax.modeling.masking import MaskingConfig
from vidlpro_jax.modeling.objective import Pretraining, make_objective

_NEVER = -2  # As the end token, so that every answer has its full length.


def device() -> tuple[str, int | None]:
    """Its name, and its peak memory in bytes unless it is the CPU."""
    first = jax.devices()[0]
    return first.device_kind, (first.memory_stats() or {}).get("peak_bytes_in_use")


def _sizes(work: Workload) -> dict[str, Any]:
    sizes = {name: getattr(work, name) for name in ("width", "layers", "heads")}
    return sizes | {"mlp_width": 4 * work.width}


def vision_config(work: Workload, kind: VitConfig) -> VitConfig:
    picture: dict[str, Any] = {"image_size": work.image_size, "patch_size": work.patch_size}
    return dataclasses.replace(kind, **picture, **_sizes(work))


def vidlpro_config(work: Workload) -> vidlpro.ModelConfig:
    return vidlpro.ModelConfig(
        vision_config(work, BEIT_BASE),
        BertConfig(work.caption_words, **_sizes(work)),
        frames=work.frames,
        fusion_layers=work.fusion_layers,
        embedding_size=work.embedding_size,
    )


def pitvqa_config(work: Workload) -> pitvqa.PitVqaConfig:
    blip: dict[str, Any] = {"token_types": 0, "dropout": 0.0, "attention_dropout": 0.0}
    return pitvqa.PitVqaConfig(
        vision_config(work, VitConfig()),
        BertConfig(work.answer_words, **blip, **_sizes(work)),
        Gpt2Config(work.answer_words, **_sizes(work)),
        AdapterConfig("vector_molora", work.lora_ranks, work.mora_sizes, 0.1),
    )


def random_params(shapes: trees.Params, placed: bool = False) -> trees.Params:
    """Drawn in NumPy, which spares compiling the models' own initialisers.

    `placed` sends each tensor to its sharding before the next is drawn, as the trainer loads them.
    """
    rng = np.random.default_rng(0)

    def draw(name: str, like: jax.ShapeDtypeStruct) -> np.ndarray | jax.Array:
        noise = rng.random(like.shape, np.float32) * 0.07 - 0.035
        values = np.asarray(noise + name.endswith(("scale", "temperature")), np.float32)
        return put(values, like.sharding).block_until_ready() if placed else values

    return trees.nest({name: draw(name, x) for name, x in trees.flatten(shapes).items()})


class TrainStep:
    """The trainer's own step on one fixed batch. The weights are made last, by `start`."""

    def __init__(
        self, objective: Objective, batch: Batch, settings: OptimizerConfig, devices: int = 1
    ) -> None:
        mesh = make_mesh({"data": -1, "fsdp": 1, "model": 1}, jax.devices()[:devices])
        self._placement, self._rows = Placement(mesh), len(batch["tokens"])
        optimizer = make_optimizer(settings, objective.rate_scale)
        self._state = abstract_state(objective, optimizer, self._placement)
        numbers = np.arange(self._rows, dtype=np.int32)
        self._batch = batch | {"example": numbers, "stop": np.zeros_like(numbers)}
        self._step = make_step(objective, optimizer, self._placement, self._state)

    def _placed_batch(self) -> Batch:
        return self._placement.put_batch(self._batch, self._rows)

    def compile(self) -> None:
        traced = self._step.trace(self._state, self._placed_batch(), 0)
        self.compiled, self.flops = traced.lower().compile(), product_flops(traced.jaxpr)

    def start(self) -> None:
        like = self._state
        step, moments = jax.tree.map(
            lambda x: jnp.zeros(x.shape, x.dtype, device=x.sharding), (like.step, like.optimizer)
        )
        trained, frozen = (random_params(x, placed=True) for x in (like.trained, like.frozen))
        self._state = TrainState(step, trained, frozen, moments)

    def run(self, steps: int) -> list[float]:
        """Each step's loss. The host waits only for the last, as in real training."""
        losses = []
        for _ in range(steps):
            self._state, metrics = self.compiled(self._state, self._placed_batch(), 0)
            losses.append(metrics["loss"])
        jax.block_until_ready(self._state)
        if not np.isfinite(losses).all():
            raise FloatingPointError("The loss is not finite.")
        return [float(loss) for loss in losses]


def _training(
    objective: Objective, batch: Batch, units: int, decay: float, steps: int
) -> Contender:
    step = TrainStep(objective, batch, OptimizerConfig(1000, weight_decay=decay))

    def warm_up() -> int:
        step.start()
        step.run(steps)
        return steps * step.flops

    return Contender(lambda: step.run(steps), steps * units, warm_up, step.compile)


def _predicting(run: Callable[[], object], units: int, flops: int) -> Contender:
    return Contender(run, units, lambda: flops, run)


def _flops(function: Callable[..., Any], *inputs: Any) -> int:
    return product_flops(jax.make_jaxpr(function)(*inputs))


def matrix_product(work: Workload) -> Contender:
    side = work.width * (4 if jax.default_backend() == "cpu" else 12)
    x = jnp.asarray(np.random.default_rng(0).random((side, side)), default_dtype())
    return _predicting(lambda: jnp.matmul(x, x).block_until_ready(), 1, 2 * side**3)


def vidlpro_objective(
    work: Workload, compute: Compute, patch_drop: float = 0.0
) -> tuple[Objective, Batch]:
    settings = Pretraining(MaskingConfig(vocabulary=work.caption_words), patch_drop=patch_drop)
    batch = {
        "clips": work.pixels(work.clips, work.frames),
        "tokens": work.captions(),
        "lengths": np.full(work.clips, work.caption_tokens, np.int32),
    }
    return make_objective(vidlpro.VidLPRO(vidlpro_config(work), compute), settings), batch


def vidlpro_train(
    work: Workload, remat: bool = False, patch_drop: float = 0.0, dtype: str = "auto"
) -> Contender:
    objective, batch = vidlpro_objective(work, Compute(resolve_dtype(dtype), remat), patch_drop)
    return _training(objective, batch, work.clips, 0.02, work.steps)


def vidlpro_embed(work: Workload, dtype: str = "auto") -> Contender:
    model = vidlpro.VidLPRO(vidlpro_config(work), compute_for(dtype))
    params = ready_to_predict(random_params(vidlpro.param_shapes(model.config)), dtype)
    clips, count = work.pixels(work.clips, work.frames), work.steps * work.clips
    flops = _flops(functools.partial(model.apply, method="embed_video"), {"params": params}, clips)
    return _predicting(
        lambda: list(embed_clips(model, params, [*clips] * work.steps)), count, work.steps * flops
    )


def pitvqa_objective(work: Workload, compute: Compute) -> tuple[Objective, Batch]:
    pairs, start = work.pairs(), work.prompt_tokens
    length = round_up(work.questions * (pairs.shape[-1] - 1))
    count = work.pictures * work.questions
    rows = [
        pack([(p[:start], p[start:]) for p in row], length, row[:, start:].size, 1 / count)
        for row in pairs
    ]
    batch = jax.tree.map(lambda *x: np.stack(x), *rows) | {"image": work.pixels(work.pictures)}
    return answer_objective.make_objective(pitvqa.PitVqa(pitvqa_config(work), compute)), batch


def pitvqa_train(work: Workload) -> Contender:
    objective, batch = pitvqa_objective(work, Compute(default_dtype()))
    return _training(objective, batch, work.pictures * work.questions, 0.0, work.steps)


def pitvqa_answer(work: Workload, dtype: str = "auto") -> Contender:
    config, steps = pitvqa_config(work), work.answer_tokens
    config, params = pitvqa.merge_adapters(config, random_params(pitvqa.param_shapes(config)))
    model = pitvqa.PitVqa(config, compute_for(dtype))
    params = fixed_shapes.ready_to_answer(model, params, resolve_dtype(dtype))
    pixels, prompts = work.pixels(), work.pairs()[0, :, : work.prompt_tokens]

    def read(params: trees.Params) -> Any:
        features = model.run("encode_images", params, pixels[None])
        return generate.prefill(model, params, features, jnp.asarray(prompts[None]), steps)

    # Of the real questions alone: empty slots and padding are not useful work.
    _, pictures, state = jax.eval_shape(read, params)
    decode = functools.partial(generate.decode, model)
    flops = (steps - 1) * _flops(decode, params, pictures, state, prompts[:, 0])

    def answer() -> list[Any]:
        features, asked = fixed_shapes.encode(model, params, [pixels]), [prompts.tolist()]
        return list(fixed_shapes.answer_frames(model, params, features, asked, steps, _NEVER))

    return _predicting(
        answer,
        work.questions,
        flops + _flops(read, params),
    )
