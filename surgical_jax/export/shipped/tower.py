"""surgical_jax/nn/vit.py in PyTorch."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from surgical_jax.export.shipped.layers import Attention, Config, Mlp, table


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
