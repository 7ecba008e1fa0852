"""surgical_jax/nn in PyTorch, with the same parameter names: attention, BERT and the ViT."""

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace

import torch
from torch import Tensor, nn
from torch.nn import functional as F

Config = SimpleNamespace  # A part of config.json.
KeysValues = tuple[Tensor, Tensor]  # Each is [batch, heads, length, head width].

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": F.gelu,
    "gelu_new": partial(F.gelu, approximate="tanh"),
    "gelu_fast": partial(F.gelu, approximate="tanh"),
    "gelu_pytorch_tanh": partial(F.gelu, approximate="tanh"),
    "quick_gelu": lambda x: x * torch.sigmoid(1.702 * x),
    "relu": F.relu,
    "silu": F.silu,
    "swish": F.silu,
}


def table(*shape: int) -> nn.Parameter:
    return nn.Parameter(torch.zeros(shape))


def split_heads(x: Tensor, heads: int) -> Tensor:
    return x.unflatten(-1, (heads, x.shape[-1] // heads)).transpose(1, 2)


def join_heads(x: Tensor) -> Tensor:
    return x.transpose(1, 2).flatten(2)


def attend(queries: Tensor, source: KeysValues, mask: Tensor | None, dropout: float) -> Tensor:
    """`mask` [batch, heads, queries, keys] is True where a query may look, or a float bias."""
    if not torch.onnx.is_in_onnx_export():
        return F.scaled_dot_product_attention(queries, *source, mask, dropout)
    # The exporter's own translation adds passes over the scores that ONNX Runtime cannot remove.
    scores = (queries * queries.shape[-1] ** -0.5) @ source[0].transpose(2, 3)
    if mask is not None:
        scores = scores + (torch.where(mask, 0, -1e30) if mask.dtype == torch.bool else mask)
    return scores.softmax(-1) @ source[1]


class Attention(nn.Module):
    def __init__(
        self,
        width: int,
        heads: int,
        dropout: float = 0.0,
        key_bias: bool = True,
        source_width: int | None = None,
    ) -> None:
        super().__init__()
        self.heads, self.dropout = heads, dropout
        self.query, self.out = nn.Linear(width, width), nn.Linear(width, width)
        self.key = nn.Linear(source_width or width, width, bias=key_bias)
        self.value = nn.Linear(source_width or width, width)

    def keys_values(self, x: Tensor) -> KeysValues:
        return split_heads(self.key(x), self.heads), split_heads(self.value(x), self.heads)

    def forward(
        self, x: Tensor, source: KeysValues | None = None, mask: Tensor | None = None
    ) -> Tensor:
        """Without a `source`, this is self-attention."""
        queries, source = split_heads(self.query(x), self.heads), source or self.keys_values(x)
        return self.out(join_heads(attend(queries, source, mask, self.dropout * self.training)))


class Mlp(nn.Module):
    """When `gated`, this is SwiGLU."""

    def __init__(self, width: int, hidden: int, activation: str, gated: bool = False) -> None:
        super().__init__()
        self.up, self.down = nn.Linear(width, hidden), nn.Linear(hidden, width)
        self.gate, self.activation = nn.Linear(width, hidden) if gated else None, activation

    def forward(self, x: Tensor) -> Tensor:
        if self.gate is not None:
            return self.down(F.silu(self.gate(x)) * self.up(x))
        return self.down(ACTIVATIONS[self.activation](self.up(x)))


class BertEmbeddings(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.words = table(config.vocabulary, config.width)
        self.positions = table(config.max_positions, config.width)
        self.types = table(config.token_types, config.width) if config.token_types else None
        self.norm = nn.LayerNorm(config.width, config.norm_epsilon)
        self.drop = nn.Dropout(config.dropout)

    def forward(self, tokens: Tensor, positions: Tensor | None = None) -> Tensor:
        if positions is None:
            positions = torch.arange(tokens.shape[1], device=tokens.device)
        x = F.embedding(tokens, self.words) + F.embedding(positions, self.positions)
        return self.drop(self.norm(x if self.types is None else x + self.types[0]))


class BertLayer(nn.Module):
    """Self-attention, cross-attention if there is a `picture_width`, then the MLP."""

    def __init__(self, config: Config, picture_width: int | None = None) -> None:
        super().__init__()
        sizes = config.width, config.heads, config.attention_dropout
        self.attention = Attention(*sizes)
        self.attention_norm = nn.LayerNorm(config.width, config.norm_epsilon)
        if picture_width:
            self.cross_attention = Attention(*sizes, source_width=picture_width)
            self.cross_attention_norm = nn.LayerNorm(config.width, config.norm_epsilon)
        self.mlp = Mlp(config.width, config.mlp_width, config.activation)
        self.mlp_norm = nn.LayerNorm(config.width, config.norm_epsilon)
        self.drop = nn.Dropout(config.dropout)

    def forward(
        self,
        x: Tensor,
        mask: Tensor | None,
        pictures: KeysValues | None = None,
        past: KeysValues | None = None,
    ) -> tuple[Tensor, KeysValues]:
        """Returns the output and the KV cache. A picture's texts are consecutive rows of `x`."""
        keys, values = self.attention.keys_values(x)
        if past is not None:
            keys, values = torch.cat([past[0], keys], 2), torch.cat([past[1], values], 2)
        x = self.attention_norm(x + self.drop(self.attention(x, (keys, values), mask)))
        if pictures is not None:
            seen = self.cross_attention(x.reshape(pictures[0].shape[0], -1, x.shape[2]), pictures)
            x = self.cross_attention_norm(x + self.drop(seen.reshape(x.shape)))
        return self.mlp_norm(x + self.drop(self.mlp(x))), (keys, values)


class PositionBias(nn.Module):
    """BEiT's score for each offset between patches, and three for pairs with [CLS]."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        grid = config.image_size // config.patch_size
        span, cells = 2 * grid - 1, torch.arange(grid**2, device="cpu")
        places = cells // grid * span + cells % grid
        index = F.pad(places[:, None] - places + span**2 // 2, (1, 0, 1, 0))
        index[0, :], index[:, 0], index[0, 0] = span**2, span**2 + 1, span**2 + 2
        self.register_buffer("index", index, persistent=False)
        self.table = table(span**2 + 3, config.heads)

    def forward(self) -> Tensor:
        return F.embedding(self.index, self.table).permute(2, 0, 1)[None]


class VitBlock(nn.Module):
    def __init__(self, config: Config, drop_path: float) -> None:
        super().__init__()
        width, self.drop_path, self.drop = config.width, drop_path, nn.Dropout(config.dropout)
        self.attention_norm = nn.LayerNorm(width, config.norm_epsilon)
        key_bias = config.kind != "beit"
        self.attention = Attention(width, config.heads, config.attention_dropout, key_bias)
        self.position_bias = PositionBias(config) if config.layer_position_bias else None
        self.mlp_norm = nn.LayerNorm(width, config.norm_epsilon)
        self.mlp = Mlp(width, config.mlp_width, config.activation, config.gated_mlp)
        self.attention_gate = table(width) if config.layer_scale else None
        self.mlp_gate = table(width) if config.layer_scale else None

    def _branch(self, x: Tensor, gate: Tensor | None) -> Tensor:
        x = self.drop(x) if gate is None else self.drop(x) * gate
        return x * F.dropout(x.new_ones(len(x), 1, 1), self.drop_path) if self.training else x

    def forward(self, x: Tensor, bias: Tensor | None) -> Tensor:
        if self.position_bias is not None:
            bias = self.position_bias() if bias is None else self.position_bias() + bias
        x = x + self._branch(self.attention(self.attention_norm(x), mask=bias), self.attention_gate)
        return x + self._branch(self.mlp(self.mlp_norm(x)), self.mlp_gate)


class AttentionPool(nn.Module):
    """SigLIP's stand-in for [CLS]: one learned query attends to the finished tokens."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.probe, self.attention = table(config.width), Attention(config.width, config.heads)
        self.mlp_norm = nn.LayerNorm(config.width, config.norm_epsilon)
        self.mlp = Mlp(config.width, config.mlp_width, config.activation)

    def forward(self, x: Tensor) -> Tensor:
        x = self.attention(self.probe.expand(x.shape[0], 1, -1), self.attention.keys_values(x))
        return (x + self.mlp(self.mlp_norm(x)))[:, 0]


class Vit(nn.Module):
    """ViT, BEiT, DINOv2 or SigLIP: uint8 [images, size, size, 3] to [images, tokens, width]."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config, self.prefix_tokens = config, config.class_token + config.registers
        width, places = config.width, (config.image_size // config.patch_size) ** 2
        self.patches, self.drop = (
            nn.Linear(3 * config.patch_size**2, width),
            nn.Dropout(config.dropout),
        )
        self.cls = table(width) if config.class_token else None
        places += config.class_token
        self.positions = table(places, width) if config.absolute_positions else None
        self.registers = table(config.registers, width) if config.registers else None
        self.position_bias = PositionBias(config) if config.shared_position_bias else None
        rates = torch.linspace(0, config.drop_path, config.layers, device="cpu").tolist()
        self.layer = nn.ModuleList(VitBlock(config, rate) for rate in rates)
        self.norm = nn.LayerNorm(width, config.norm_epsilon)
        if config.attention_pooling:
            self.pool = AttentionPool(config)
        elif config.mean_pooling:
            self.pool_norm = nn.LayerNorm(width, config.norm_epsilon)

    def embed(self, images: Tensor) -> Tensor:
        config, count, pixels = self.config, images.shape[0], images.float() / 255
        pixels = (pixels - pixels.new_tensor(config.pixel_mean)) / pixels.new_tensor(
            config.pixel_std
        )
        grid, side = config.image_size // config.patch_size, config.patch_size
        patches = pixels.reshape(count, grid, side, grid, side * 3).transpose(2, 3)
        x = self.patches(patches.reshape(count, grid**2, -1).to(self.patches.weight.dtype))
        if self.cls is not None:
            x = torch.cat([self.cls.expand(count, 1, -1), x], 1)
        if self.positions is not None:
            x = x + self.positions
        if self.registers is not None:
            first = int(config.class_token)
            x = torch.cat([x[:, :first], self.registers.expand(count, -1, -1), x[:, first:]], 1)
        return self.drop(x)

    def block(self, index: int, x: Tensor) -> Tensor:
        return self.layer[index](x, None if self.position_bias is None else self.position_bias())

    def finish(self, x: Tensor) -> Tensor:
        return self.norm(x)

    def mean_of_patches(self, x: Tensor) -> Tensor:
        patches = x[:, self.prefix_tokens :]
        if self.config.mean_pooling:
            return self.pool_norm(patches.mean(1))
        return self.norm(patches).mean(1)

    def pooled(self, x: Tensor) -> Tensor:
        """Pools a block's output as the pretrained tower did: by attention, mean or [CLS]."""
        if self.config.attention_pooling:
            return self.pool(self.norm(x))
        if self.config.mean_pooling or not self.config.class_token:
            return self.mean_of_patches(x)
        return self.norm(x[:, 0])

    def forward(self, images: Tensor) -> Tensor:
        x = self.embed(images)
        for index in range(len(self.layer)):
            x = self.block(index, x)
        return self.finish(x)
