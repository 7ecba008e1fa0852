"""surgical_jax/nn/bert.py in PyTorch."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from surgical_jax.export.shipped.layers import Attention, Config, KeysValues, Mlp, table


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
