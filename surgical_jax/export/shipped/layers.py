"""Attention and the MLP in PyTorch, with the parameter names of surgical_jax/nn."""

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
