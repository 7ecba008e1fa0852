"""PitVQA++'s network in PyTorch. Read `Network`, at the end, first."""

from collections.abc import Sequence
from itertools import chain

import torch
from tokenizers import Tokenizer
from torch import Tensor, nn
from torch.nn import functional as F

from surgical_jax.export.shipped.folders import Exported
from surgical_jax.export.shipped.layers import (
    BertEmbeddings,
    BertLayer,
    Config,
    KeysValues,
    Mlp,
    Vit,
    attend,
    join_heads,
    split_heads,
    table,
)


def _repeat_to(x: Tensor, width: int) -> Tensor:
    return x.tile(-(-width // x.shape[-1]))[..., :width]


def mora_update(x: Tensor, matrix: Tensor, outputs: int) -> Tensor:
    """Cuts x into blocks, rotates block j as RoPE would at position j, and multiplies each."""
    size = len(matrix)
    count = -(-x.shape[-1] // size)
    speeds = 10_000 ** (-torch.arange(0, size, 2, dtype=torch.float64, device="cpu") / size)
    angles = torch.arange(count, device="cpu")[:, None] * speeds
    cos, sin = angles.cos().to(x), angles.sin().to(x)
    first, second = _repeat_to(x, count * size).unflatten(-1, (count, size)).chunk(2, -1)
    rotated = torch.cat([first * cos - second * sin, second * cos + first * sin], -1)
    return _repeat_to(F.linear(rotated, matrix).flatten(-2), outputs)


class Adapter(nn.Module):
    """One layer's LoRA, MoRA or both, beside GPT-2's projection to queries, keys and values."""

    def __init__(self, config: Config, layer: int, width: int) -> None:
        super().__init__()
        self.drop, self.outputs = nn.Dropout(config.dropout), 3 * width
        rank = config.lora_ranks[layer] if config.lora_ranks else 0
        self.lora_a = table(width, rank) if rank else None
        self.lora_b = table(rank, self.outputs) if rank else None
        self.mora = table(*[config.mora_sizes[layer]] * 2) if config.mora_sizes else None

    def forward(self, x: Tensor) -> Tensor:
        x = self.drop(x)
        lora = 0 if self.lora_a is None else x @ self.lora_a @ self.lora_b
        return lora + (0 if self.mora is None else mora_update(x, self.mora, self.outputs))


class AdaptedAttention(nn.Module):
    def __init__(self, config: Config, adapter: Adapter | None) -> None:
        super().__init__()
        self.heads, self.dropout, self.adapter = config.heads, config.dropout, adapter
        self.qkv = nn.Linear(config.width, 3 * config.width)
        self.out = nn.Linear(config.width, config.width)

    def forward(
        self, x: Tensor, mask: Tensor, past: KeysValues | None
    ) -> tuple[Tensor, KeysValues]:
        combined = self.qkv(x) if self.adapter is None else self.qkv(x) + self.adapter(x)
        queries, keys, values = (split_heads(y, self.heads) for y in combined.chunk(3, -1))
        if past is not None:
            keys, values = torch.cat([past[0], keys], 2), torch.cat([past[1], values], 2)
        attended = attend(queries, (keys, values), mask, self.dropout * self.training)
        return self.out(join_heads(attended)), (keys, values)


class Gpt2Block(nn.Module):
    def __init__(self, config: Config, adapter: Adapter | None) -> None:
        super().__init__()
        self.attention_norm = nn.LayerNorm(config.width, config.norm_epsilon)
        self.attention = AdaptedAttention(config, adapter)
        self.mlp_norm = nn.LayerNorm(config.width, config.norm_epsilon)
        self.mlp = Mlp(config.width, config.mlp_width, config.activation)
        self.drop = nn.Dropout(config.dropout)

    def forward(
        self, x: Tensor, mask: Tensor, past: KeysValues | None
    ) -> tuple[Tensor, KeysValues]:
        attended, seen = self.attention(self.attention_norm(x), mask, past)
        x = x + self.drop(attended)
        return x + self.drop(self.mlp(self.mlp_norm(x))), seen


class Gpt2(nn.Module):
    def __init__(self, config: Config, adapters: Config) -> None:
        super().__init__()
        self.words = table(config.vocabulary, config.width)
        self.positions = table(config.max_positions, config.width)
        self.drop, plain = nn.Dropout(config.dropout), adapters.method == "full"
        self.layer = nn.ModuleList(
            Gpt2Block(config, None if plain else Adapter(adapters, index, config.width))
            for index in range(config.layers)
        )
        self.norm = nn.LayerNorm(config.width, config.norm_epsilon)

    def logits(self, x: Tensor) -> Tensor:
        return F.linear(self.norm(x), self.words)


class GroundedEncoder(nn.Module):
    """BLIP's text encoder: BERT, with cross-attention to the picture in each layer."""

    def __init__(self, config: Config, picture_width: int) -> None:
        super().__init__()
        self.embeddings = BertEmbeddings(config)
        self.layer = nn.ModuleList(BertLayer(config, picture_width) for _ in range(config.layers))


class Network(Exported):
    """An image encoder, a text encoder grounded in its tokens, and GPT-2 reading that encoder.

    Tokens are [frames, questions, length], so that a frame is encoded once for all its questions.
    """

    def __init__(self, config: Config, tokenizer: Tokenizer) -> None:
        super().__init__(config, tokenizer)
        model = config.model
        self.vision = Vit(model.vision)
        self.grounded = GroundedEncoder(model.grounded, model.vision.width)
        residual = model.decoder_input == "residual"
        self.bridge = nn.Linear(model.grounded.width, model.decoder.width) if residual else None
        self.decoder = Gpt2(model.decoder, model.adapters)

    def _pictures(self, features: Tensor) -> list[KeysValues]:
        features = features.to(self.decoder.words.dtype)
        return [layer.cross_attention.keys_values(features) for layer in self.grounded.layer]

    def _read(
        self,
        tokens: Tensor,
        positions: Tensor,
        masks: tuple[Tensor, Tensor],
        pictures: Sequence[KeysValues],
        caches: Sequence[KeysValues] = (),
    ) -> tuple[Tensor, list[KeysValues]]:
        """GPT-2's output for [texts, length] tokens, and the KV cache of each layer in turn."""
        x, past, kept = self.grounded.embeddings(tokens, positions), iter(caches), []
        for layer, picture in zip(self.grounded.layer, pictures, strict=True):
            x, seen = layer(x, masks[0], picture, next(past, None))
            kept.append(seen)
        if self.bridge is not None:
            x = F.embedding(tokens, self.decoder.words) + self.bridge(x)
        x = self.decoder.drop(x + F.embedding(positions, self.decoder.positions))
        for block in self.decoder.layer:
            x, seen = block(x, masks[1], next(past, None))
            kept.append(seen)
        return x, kept

    def encode_images(self, images: Tensor) -> Tensor:
        """uint8 [frames, size, size, 3] to features [frames, tokens, width]."""
        return self.vision(images)

    def hidden_states(self, features: Tensor, tokens: Tensor, prompt_lengths: Tensor) -> Tensor:
        """For prompts followed by answers, padded on the right. `decoder.logits` comes next.

        `prompt_lengths` is [frames, questions].
        """
        places = torch.arange(tokens.shape[2], device=tokens.device)
        causal = places <= places[:, None]
        # In the grounded encoder, every token also sees the whole prompt.
        masks = causal | (places < prompt_lengths.reshape(-1, 1, 1, 1)), causal
        x, _ = self._read(tokens.flatten(0, 1), places, masks, self._pictures(features))
        return x.unflatten(0, tokens.shape[:2])

    def prefill(self, features: Tensor, prompts: Tensor) -> tuple[Tensor, ...]:
        """The first token's logits [frames, questions, vocabulary], then the state for `decode`.

        `prompts` are padded on the left with -1. The state is a mask of the slots that hold a
        token, the keys and values of each text layer, and those of the pictures.
        """
        tokens, pictures = prompts.flatten(0, 1).long(), self._pictures(features)
        filled, places = tokens >= 0, torch.arange(tokens.shape[1], device=tokens.device)
        # Padding sees itself, since a token that sees nothing would give NaN.
        visible = filled[:, None, None] | (places == places[:, None])
        masks = visible, visible & (places <= places[:, None])
        positions = (filled.long().cumsum(1) - 1).clamp(min=0)
        x, caches = self._read(tokens.clamp(min=0), positions, masks, pictures)
        logits = self.decoder.logits(x[:, -1]).unflatten(0, prompts.shape[:2])
        return logits, filled, *chain(*caches, *pictures)

    def decode(self, tokens: Tensor, filled: Tensor, *cached: Tensor) -> tuple[Tensor, ...]:
        """Adds `tokens` [frames, questions]. Gives logits, and the state less the pictures'."""
        pairs, count = list(zip(cached[::2], cached[1::2], strict=True)), len(self.grounded.layer)
        positions = filled.long().sum(1, keepdim=True)
        filled = torch.cat([filled, positions > 0], 1)
        masks, texts = (filled[:, None, None],) * 2, tokens.reshape(-1, 1).long()
        x, caches = self._read(texts, positions, masks, pairs[-count:], pairs[:-count])
        return self.decoder.logits(x[:, 0]).unflatten(0, tokens.shape), filled, *chain(*caches)
