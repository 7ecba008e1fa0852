"""The VidLPRO network: a video encoder, a text encoder whose top layers fuse the two, and heads."""

import dataclasses
import functools

import einops
import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from surgical_jax.errors import UserError, unknown
from surgical_jax.nn.bert import BertConfig, Hidden
from surgical_jax.nn.layers import Compute, DropoutSeeds, Linear
from surgical_jax.nn.video_encoder import Clips, VideoEncoder
from surgical_jax.nn.vit import BEIT_BASE, Kept, VitConfig
from surgical_jax.weights import trees
from vidlpro_jax.modeling.text_encoder import Lengths, TextEncoder

KIND = "vidlpro"
POOLINGS = ("cls", "mean")
Embeddings = Float[Array, "batch embedding"]
VideoTokens = Float[Array, "batch tokens width"]


@dataclasses.dataclass(frozen=True)
class ModelConfig:
    """VidLPRO's architecture. The defaults are the paper's model.

    Args:
        vision: The image tower.
        text: The text backbone.
        frames: The number of learned frame embeddings. They are interpolated for other clip
            lengths.
        first_time_layer: The first layer with attention across frames, from 0.
        fusion_layers: How many of the text backbone's last layers attend to the video.
        embedding_size: The size of the vectors in which clips and texts are compared.
        pooling: How a frame is summarised: "cls", or the "mean" of its patches.
        temperature: The initial value of the contrastive loss's temperature.
        frame_embedding_layer: The layer before which the frame embedding is added, if that is not
            `first_time_layer`.
        time_focus: The weight of `video_encoder.focus_bias`. The paper has none.
    """

    vision: VitConfig = BEIT_BASE
    text: BertConfig = dataclasses.field(default_factory=BertConfig)
    frames: int = 4
    first_time_layer: int = 0
    fusion_layers: int = 3
    embedding_size: int = 256
    pooling: str = "cls"
    temperature: float = 0.07
    frame_embedding_layer: int | None = None
    time_focus: float = 0.0

    def __post_init__(self) -> None:
        if self.pooling not in POOLINGS:
            raise unknown("model.pooling", self.pooling, POOLINGS)
        if not 0 < self.fusion_layers < self.text.layers:
            raise UserError(
                f"model.fusion_layers is {self.fusion_layers}, and must be from 1 to "
                f"{self.text.layers - 1} for a text backbone of {self.text.layers} layers."
            )


def unit_length(x: Array) -> Array:
    return x * jax.lax.rsqrt(jnp.sum(x * x, axis=-1, keepdims=True) + 1e-12)


class Heads(nn.Module):
    """The projections into the shared space and the matching head, always in float32."""

    config: ModelConfig

    def setup(self) -> None:
        self.video_projection = Linear(self.config.embedding_size)
        self.text_projection = Linear(self.config.embedding_size)
        self.match = Linear(1)
        self.param("temperature", nn.initializers.constant(self.config.temperature), ())


class VidLPRO(nn.Module):
    """A video encoder, and a text encoder whose last layers can attend to the video.

    Args:
        config: The architecture.
        compute: The precision, and how attention and the backward pass are run.
    """

    config: ModelConfig
    compute: Compute = Compute()

    def setup(self) -> None:
        config = self.config
        self.video = VideoEncoder(
            config.vision,
            config.frames,
            config.first_time_layer,
            self.compute,
            config.frame_embedding_layer,
            config.time_focus,
        )
        self.text = TextEncoder(config.text, config.fusion_layers, self.compute)
        self.heads = Heads(config)

    def _video_embedding(self, summaries: Float[Array, "batch frames width"]) -> Embeddings:
        return unit_length(unit_length(self.heads.video_projection(summaries)).mean(axis=1))

    def embed_video(self, clips: Clips) -> Embeddings:
        """A vector for each clip, [batch, embedding_size], of unit length.

        Args:
            clips: RGB as uint8, [batch, frames, image_size, image_size, 3].
        """
        return self._video_embedding(self.video(clips, self.config.pooling, None, True)[1])

    def encode_video(
        self, clips: Clips, examples: DropoutSeeds = None, kept: Kept = None
    ) -> tuple[VideoTokens, Embeddings]:
        """The tokens of all frames, [batch, tokens, width], and the vectors of `embed_video`.

        Args:
            clips: RGB as uint8, [batch, frames, image_size, image_size, 3].
            examples: Dropout seeds from `example_seeds`, [batch]. None switches dropout off.
            kept: The indices of each frame's tokens that are kept, prefix tokens first. None keeps
                all.
        """
        tokens, summaries = self.video(clips, self.config.pooling, examples, kept=kept)
        return einops.rearrange(tokens, "b f t d -> b (f t) d"), self._video_embedding(summaries)

    def encode_text(
        self, tokens: Int[Array, "texts length"], lengths: Lengths, examples: DropoutSeeds = None
    ) -> tuple[Hidden, Embeddings]:
        """Hidden states, [texts, length, width], and unit vectors, [texts, embedding_size].

        Args:
            tokens: Padded ids from `encode_captions`, [texts, length].
            lengths: The number of tokens before the padding, [texts].
            examples: Dropout seeds from `example_seeds`, [texts]. None switches dropout off.
        """
        hidden = self.text(tokens, lengths, examples)
        return hidden, unit_length(self.heads.text_projection(hidden[:, 0]))

    def summaries(
        self,
        clips: Clips,
        tokens: Int[Array, "batch length"],
        lengths: Lengths,
        examples: DropoutSeeds,
    ) -> Float[Array, "batch widths"]:
        """The inputs of the video and text projections, concatenated. Frames are averaged."""
        video = self.video(clips, self.config.pooling, examples, True)[1].astype(jnp.float32)
        text = self.text(tokens, lengths, examples)[:, 0]
        return jnp.concatenate([video.mean(axis=1), text], axis=-1)

    def fuse(
        self,
        hidden: Hidden,
        lengths: Lengths,
        video: VideoTokens | None,
        examples: DropoutSeeds = None,
    ) -> Hidden:
        return self.text.fuse(hidden, lengths, video, examples)

    def match_logits(self, fused: Float[Array, "... length width"]) -> Float[Array, "..."]:
        return self.heads.match(fused[..., 0, :])[..., 0]

    def match(self, hidden: Hidden, lengths: Lengths, video: VideoTokens) -> Float[Array, " texts"]:
        """The probability that each text describes its clip, [texts].

        Args:
            hidden: From `encode_text`, [texts, length, width].
            lengths: The number of tokens before the padding, [texts].
            video: Tokens from `encode_video`, [clips, tokens, width]. Each clip has an equal share
                of the texts, in order.
        """
        return jax.nn.sigmoid(self.match_logits(self.fuse(hidden, lengths, video)))

    def word_logits(self, fused: Float[Array, "... width"]) -> Float[Array, "... words"]:
        return self.text.word_logits(fused)

    def __call__(
        self, clips: Clips, tokens: Int[Array, "batch length"], lengths: Lengths
    ) -> tuple[Array, Array]:
        """Each clip with its text: the matching logit, and word logits at every position."""
        video, _ = self.encode_video(clips)
        fused = self.fuse(self.encode_text(tokens, lengths)[0], lengths, video)
        return self.match_logits(fused), self.word_logits(fused)


def init_params(config: ModelConfig, key: Array) -> trees.Params:
    """Random float32 parameters for `VidLPRO(config)`. Nothing pretrained is loaded.

    Args:
        config: The architecture.
        key: A JAX random key.
    """
    size = config.vision.image_size
    clips = jnp.zeros((1, 2, size, size, 3), jnp.uint8)  # Two frames, to reach the time layers.
    return VidLPRO(config).init(key, clips, jnp.zeros((1, 2), int), jnp.full(1, 2))["params"]


@functools.cache
def param_shapes(config: ModelConfig) -> trees.Params:
    """Flat names with their shapes."""
    return trees.flatten(jax.eval_shape(lambda: init_params(config, jax.random.key(0))))
