"""The pretraining objective: one pass that feeds all three losses, and what trains."""

import dataclasses
import functools
from typing import Any, NamedTuple

import einops
import jax
import jax.numpy as jnp
from jaxtyping import Array

from surgical_jax.nn.noise import example_seeds, split_seeds
from surgical_jax.training.objective import (
    Batch,
    Metrics,
    Objective,
    all_but,
    lowest_layers,
    map_in_parts,
)
from surgical_jax.weights.trees import Params
from vidlpro_jax.modeling import losses
from vidlpro_jax.modeling.masking import MaskingConfig, keep_patches, mask_tokens
from vidlpro_jax.modeling.model import Embeddings, ModelConfig, VidLPRO, init_params

TEMPERATURE = "heads/temperature"
TEMPERATURE_RANGE = (0.001, 0.5)
_NEW_LAYERS = ("video/time_", "/cross_attention/", "/word_head/")


@dataclasses.dataclass(frozen=True)
class Pretraining:
    """How the losses are weighted and which layers train. The defaults are the paper's."""

    masking: MaskingConfig = dataclasses.field(default_factory=MaskingConfig)
    vtc_weight: float = 1.0
    vtm_weight: float = 1.0
    mlm_weight: float = 1.0
    learn_temperature: bool = False
    hard_negatives: bool = False
    frozen_vision_layers: int = 0
    frozen_text_layers: int = 0
    single_frames: bool = False
    patch_drop: float = 0.0
    head_rate_scale: float = 1.0
    micro_batches: int = 1
    new_layer_rate_scale: float = 1.0
    time_gate: float = 0.0  # Where the gates of the attention across frames start.
    # Runs of recipe version 1 average VTM over pairs and MLM over tokens, and resume that way.
    pooled_means: bool = False

    def total(self, terms: dict[str, Any]) -> Any:
        """The full objective (Eq. 12): the weighted sum of the three losses."""
        weights = {"vtc": self.vtc_weight, "vtm": self.vtm_weight, "mlm": self.mlm_weight}
        return sum(weight * terms[name] for name, weight in weights.items())


class Pass(NamedTuple):
    """`preferred` counts the clips whose own caption the matching head puts above another."""

    terms: dict[str, losses.Term]
    video: Embeddings
    text: Embeddings
    preferred: losses.Term | None = None


def _interleave(*arrays: Array) -> Array:
    return einops.rearrange(jnp.stack(arrays), "k b ... -> (b k) ...")


def forward(
    model: VidLPRO, settings: Pretraining, params: Params, batch: Batch, key: Array, train: bool
) -> Pass:
    """Runs both encoders and the fusion layers once, and computes the three losses.

    `batch` has "clips", "tokens" with their "lengths", and "example", each row's number in the
    global batch, which seeds its dropout and masks. In evaluation "valid" marks the real rows.
    """
    mask_key, negative_key, dropout_key, patch_key = jax.random.split(key, 4)
    run: Any = functools.partial(model.apply, {"params": params})
    in_parts = functools.partial(map_in_parts, parts=settings.micro_batches)
    tokens, lengths, examples = batch["tokens"], batch["lengths"], batch["example"]

    def dropout_seeds(rows: Array, copies: int) -> Array | None:
        return split_seeds(example_seeds(dropout_key, rows), copies) if train else None

    def example_keys(key: Array) -> Array:
        return jax.vmap(jax.random.fold_in, (None, 0))(key, examples)

    def encode_video(part: Batch) -> tuple[Array, Array]:
        kept = None
        if train and settings.patch_drop:
            tower = model.config.vision
            kept = keep_patches(patch_key, tower.grid**2, settings.patch_drop, tower.prefix_tokens)
        return run(part["clips"], dropout_seeds(part["example"], 1), kept, method="encode_video")

    def encode_text(part: Batch) -> tuple[Array, Array, Array]:
        texts = _interleave(part["tokens"], part["masked"])
        rows = dropout_seeds(part["example"], 2)
        hidden, embedding = run(texts, part["lengths"].repeat(2), rows, method="encode_text")
        return hidden[::2], hidden[1::2], embedding[::2]

    def fuse(part: Batch) -> tuple[Array, losses.Term]:
        # One call for a clip's three texts, so its keys and values are computed once.
        texts, sizes = _interleave(*part["texts"]), _interleave(*part["lengths"])
        fused = run(texts, sizes, part["video"], dropout_seeds(part["example"], 3), method="fuse")
        fused = einops.rearrange(fused, "(b k) t d -> b k t d", k=3)
        chosen = jnp.take_along_axis(fused[:, 2], part["masked"].positions[..., None], axis=1)
        logits = run(chosen, method="word_logits")
        words = losses.masked_words(logits, part["masked"].targets, part["masked"].used)
        return run(fused[:, :2], method="match_logits"), words

    masker = jax.vmap(functools.partial(mask_tokens, config=settings.masking))
    masked = masker(example_keys(mask_key), tokens)
    video_tokens, video = in_parts(encode_video, {"clips": batch["clips"], "example": examples})
    hidden, masked_hidden, text = in_parts(
        encode_text,
        {"tokens": tokens, "masked": masked.tokens, "lengths": lengths, "example": examples},
    )
    similarity = jnp.matmul(video, text.T, precision="highest") / params["heads"]["temperature"]
    negatives = losses.possible_negatives(tokens, batch.get("valid", jnp.ones(len(tokens), bool)))
    other = losses.draw_negatives(
        example_keys(negative_key),
        negatives,
        similarity if settings.hard_negatives else None,
    )
    match, words = in_parts(
        fuse,
        {
            "video": video_tokens,
            "texts": (hidden, hidden[other], masked_hidden),
            "lengths": (lengths, lengths[other], lengths),
            "masked": masked,
            "example": examples,
        },
    )
    has_other = negatives.any(axis=1)
    matching = losses.matching(match[:, 0], match[:, 1], has_other)
    if settings.pooled_means:
        chosen = 1.0 * masked.used.sum(axis=1)
        matching = losses.Term(matching.sums, 1.0 + has_other)
        words = losses.Term(words.sums * chosen, chosen)
    terms = {"vtc": losses.contrastive(similarity, negatives), "vtm": matching, "mlm": words}
    preferred = losses.Term(1.0 * (has_other & (match[:, 0] > match[:, 1])), 1.0 * has_other)
    return Pass(terms, video, text, preferred)


def frozen_parts(config: ModelConfig, settings: Pretraining) -> tuple[str, ...]:
    """The beginnings of the names of the parameters that do not train."""
    vision, text = settings.frozen_vision_layers, settings.frozen_text_layers
    frozen = [*lowest_layers("video/image/layer", vision), *lowest_layers("video/time", vision)]
    if vision:
        frozen += [f"video/image/{part}" for part in ("patches", "cls", "registers", "position")]
    embedding_layer = config.frame_embedding_layer or config.first_time_layer
    if embedding_layer < vision or settings.single_frames:
        frozen.append("video/frame_embedding")
    if settings.single_frames:
        frozen.append("video/time_")
    # Cross-attention has no pretrained weights, so it trains even in a frozen layer.
    frozen += [x + part for x in lowest_layers("text/layer", text) for part in ("attention", "mlp")]
    if text:
        frozen.append("text/embeddings/")
    return tuple(frozen if settings.learn_temperature else [*frozen, TEMPERATURE])


def make_objective(model: VidLPRO, settings: Pretraining) -> Objective:
    def init(key: Array) -> Params:
        params = init_params(model.config, key)
        for name, layer in params["video"].items():
            if name.startswith("time_"):
                layer["gate"] += settings.time_gate
        return params

    def loss(params: Params, batch: Batch, key: Array) -> tuple[Array, Metrics]:
        terms = forward(model, settings, params, batch, key, train=True).terms
        means = {name: term.mean() for name, term in terms.items()}
        learned = {"temperature": params["heads"]["temperature"]}
        return settings.total(means), means | (learned if settings.learn_temperature else {})

    def rate_scale(name: str) -> float:
        if any(part in name for part in _NEW_LAYERS):
            return settings.new_layer_rate_scale
        head = name.startswith("heads/") and name != TEMPERATURE
        return settings.head_rate_scale if head else 1.0

    def constrain(trained: Params) -> Params:
        if TEMPERATURE not in trained:
            return trained
        return trained | {TEMPERATURE: trained[TEMPERATURE].clip(*TEMPERATURE_RANGE)}

    return Objective(
        init=init,
        loss=loss,
        trains=all_but(frozen_parts(model.config, settings)),
        rate_scale=rate_scale,
        constrain=constrain,
    )
