"""PitVQA++: a ViT, a text encoder grounded in its tokens, and GPT-2 reading that encoder."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt8

from pitvqa_jax.modeling.adapters import AdapterConfig, merged_kernel
from pitvqa_jax.modeling.gpt2 import Gpt2, Gpt2Config
from pitvqa_jax.modeling.grounded_encoder import GroundedEncoder
from surgical_jax.errors import UserError, unknown
from surgical_jax.nn import precision
from surgical_jax.nn.attention import KeysValues, Mask
from surgical_jax.nn.bert import BertConfig, Hidden
from surgical_jax.nn.layers import Compute, DropoutSeeds, Linear
from surgical_jax.nn.video_encoder import ClipTokens, VideoEncoder
from surgical_jax.nn.vit import Tokens, Vit, VitConfig
from surgical_jax.weights import trees

DECODER_INPUTS = ("grounded", "residual")
COURSE_TERMS = 3


@dataclasses.dataclass(frozen=True)
class VideoConfig:
    """The arguments of VidLPRO's `VideoEncoder`. With one frame the eye is the paper's ViT."""

    frames: int = 1
    first_time_layer: int = 0
    frame_embedding_layer: int | None = None
    time_focus: float = 0.0

    @property
    def tower(self) -> str:
        """What the names of the image tower's weights start with."""
        return "vision/" if self.frames == 1 else "vision/image/"


def course_of(tokens: ClipTokens) -> Tokens:
    """Each token's mean over a clip, its trend and its bend, side by side.

    These are the first terms of its cosine transform. A clip then has as many tokens as a frame,
    and the direction of a movement is plain even where the encoder has never seen one.
    """
    frames = tokens.shape[1]
    waves = np.cos(np.pi * np.arange(COURSE_TERMS)[:, None] * (np.arange(frames) + 0.5) / frames)
    waves[1:] *= 2
    terms = precision.einsum("kf,bftd->btkd", jnp.asarray(waves / frames, tokens.dtype), tokens)
    return terms.reshape(*terms.shape[:2], -1).astype(tokens.dtype)


@dataclasses.dataclass(frozen=True)
class PitVqaConfig:
    """The sizes of the three networks, and the adapters.

    Args:
        vision: The image encoder.
        grounded: The image-grounded text encoder.
        decoder: GPT-2.
        adapters: GPT-2's adapters, from `choose_adapters`. By default it has none.
        decoder_input: GPT-2's input embeddings. "grounded" is the grounded encoder's output, as in
            the paper. "residual" is GPT-2's own embedding plus a projection of that output, which
            starts at zero.
        video: With several frames, the model looks at clips through VidLPRO's video encoder.
    """

    vision: VitConfig
    grounded: BertConfig
    decoder: Gpt2Config
    adapters: AdapterConfig = dataclasses.field(default_factory=AdapterConfig)
    decoder_input: str = "grounded"
    video: VideoConfig = VideoConfig()

    def __post_init__(self) -> None:
        if self.decoder_input not in DECODER_INPUTS:
            raise unknown("model.decoder_input", self.decoder_input, DECODER_INPUTS)
        if self.decoder_input == "grounded" and self.grounded.width != self.decoder.width:
            raise UserError(
                f"The grounded encoder's width is {self.grounded.width} and the decoder's "
                f"{self.decoder.width}. Make them equal, or set model.decoder_input=residual."
            )

    @property
    def picture_shape(self) -> tuple[int, ...]:
        """Of one frame, or of one clip."""
        frames, size = self.video.frames, self.vision.image_size
        return (size, size, 3) if frames == 1 else (frames, size, size, 3)

    @property
    def feature_shape(self) -> tuple[int, int]:
        terms = 1 if self.video.frames == 1 else COURSE_TERMS
        return self.vision.tokens, terms * self.vision.width

    @property
    def max_positions(self) -> int:
        return min(self.grounded.max_positions, self.decoder.max_positions)


class Text(NamedTuple):
    """Rows that each hold one or more texts, numbered by `segments` from 1. Padding is 0."""

    tokens: Int[Array, "rows length"]
    positions: Int[Array, "rows length"]
    segments: Int[Array, "rows length"]
    in_question: Bool[Array, "rows length"]


class Caches(NamedTuple):
    grounded: Sequence[KeysValues]
    decoder: Sequence[KeysValues]


def attention_masks(text: Text) -> tuple[Array, Array]:
    """The grounded encoder's mask and GPT-2's.

    In the first, every token sees the whole question and an answer token sees the answer up to
    itself. The second is causal. Neither lets a text see the others that are packed in its row.
    """
    together = text.segments[:, :, None] == text.segments[:, None]
    earlier = np.tri(text.tokens.shape[1], dtype=bool)
    return together & (earlier | text.in_question[:, None]), together & earlier


class PitVqa(nn.Module):
    """The paper's network (its Fig. 3): image encoder, image-grounded text encoder, GPT-2.

    Args:
        config: The architecture.
        compute: The precision, and how attention and the backward pass are run.
    """

    config: PitVqaConfig
    compute: Compute = Compute()

    def setup(self) -> None:
        config, compute = self.config, self.compute
        self.vision = (
            Vit(config.vision, compute)
            if config.video.frames == 1
            else VideoEncoder(config.vision, compute=compute, **vars(config.video))
        )
        self.grounded = GroundedEncoder(config.grounded, compute)
        self.bridge = Linear(
            config.decoder.width, dtype=compute.dtype, kernel_init=nn.initializers.zeros
        )
        self.decoder = Gpt2(config.decoder, config.adapters, compute)

    def encode_images(
        self, images: UInt8[Array, "batch *frames size size 3"], examples: DropoutSeeds = None
    ) -> Tokens:
        """A model of clips takes [clips, frames, size, size, 3]."""
        if isinstance(self.vision, Vit):
            return self.vision(images, examples)
        return course_of(self.vision(images, "mean", examples)[0])

    def cross_attention_kv(self, features: Tokens) -> list[KeysValues]:
        return self.grounded.cross_attention_kv(features)

    def read(
        self,
        tokens: Int[Array, "texts length"],
        positions: Int[Array, "texts length"],
        masks: tuple[Mask, Mask],
        pictures: Sequence[KeysValues],
        examples: DropoutSeeds = None,
        caches: Caches | None = None,
        slot: Array | int = 0,
    ) -> tuple[Hidden, Caches]:
        """Runs the grounded encoder, then GPT-2.

        With `caches`, the tokens' keys and values are written to these KV caches from `slot` on.
        """
        first, second = caches or (None, None)
        x, first = self.grounded(tokens, positions, masks[0], pictures, examples, first, slot)
        if self.config.decoder_input == "residual":
            x = self.decoder.embed(tokens) + self.bridge(x)
        x, second = self.decoder(x, positions, masks[1], examples, second, slot)
        return x, Caches(first, second)

    def logits(self, hidden: Float[Array, "... width"]) -> Float[Array, "... vocabulary"]:
        return self.decoder.logits(hidden)

    def __call__(
        self,
        features: Tokens,
        text: Text,
        picks: Int[Array, "rows picks"] | None = None,
        examples: DropoutSeeds = None,
    ) -> Float[Array, "rows picks vocabulary"]:
        """The next token's logits at the picked places of each row, or else at all of them.

        Args:
            features: From `encode_images`, [frames, image tokens, width].
            text: The tokens and their layout, each [rows, length].
            picks: Places in each row, [rows, picks].
            examples: Dropout seeds from `example_seeds`, [rows]. None switches dropout off.
        """
        pictures, masks = self.cross_attention_kv(features), attention_masks(text)
        hidden, _ = self.read(text.tokens, text.positions, masks, pictures, examples)
        if picks is not None:
            hidden = jnp.take_along_axis(hidden, picks[..., None], axis=1)
        return self.logits(hidden)

    def run(self, method: str, params: trees.Params, *args: Any) -> Any:
        """Calls a method with these parameters."""
        return self.apply({"params": params}, *args, method=method)


def init_params(config: PitVqaConfig, key: Array) -> trees.Params:
    """Random float32 parameters for `PitVqa(config)`. Nothing pretrained is loaded.

    Args:
        config: The architecture.
        key: A JAX random key.
    """

    def touch_everything(model: PitVqa) -> None:
        ones = jnp.ones((1, 1), jnp.int32)
        features = model.encode_images(jnp.zeros((1, *config.picture_shape), jnp.uint8))
        model(features, Text(ones, ones, ones, ones > 0))

    return dict(PitVqa(config).init(key, method=touch_everything)["params"])


def param_shapes(config: PitVqaConfig) -> trees.Params:
    """Flat names, each with its shape and type."""
    return trees.flatten(jax.eval_shape(lambda: init_params(config, jax.random.key(0))))


def is_adapter(name: str) -> bool:
    return "/adapter/" in name


def without_adapters(
    config: PitVqaConfig, params: trees.Params
) -> tuple[PitVqaConfig, trees.Params]:
    """The model with its adapters switched off."""
    flat = {name: value for name, value in trees.flatten(params).items() if not is_adapter(name)}
    return dataclasses.replace(config, adapters=AdapterConfig()), trees.nest(flat)


def merge_adapters(config: PitVqaConfig, params: trees.Params) -> tuple[PitVqaConfig, trees.Params]:
    """The same function with no adapters: they are added into GPT-2's kernels."""
    plain, merged = without_adapters(config, params)
    for layer in (f"layer_{index}" for index in range(config.decoder.layers)):
        if weights := params["decoder"][layer]["attention"].get("adapter"):
            projection = merged["decoder"][layer]["attention"]["qkv"]
            projection["kernel"] = merged_kernel(projection["kernel"], weights)
    return plain, merged
