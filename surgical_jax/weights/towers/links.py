"""Each family's tensors in transformers' checkpoints, linked to the parameters of `Vit`."""

import numpy as np

from surgical_jax.nn.resizing import resize_grid
from surgical_jax.nn.vit import VitConfig
from surgical_jax.weights.mapping import Link, every_layer, fused_linear, linear, norm, within

QUERY_KEY_VALUE = ("attention/query", "attention/key", "attention/value")


def patch_links(config: VitConfig, theirs: str) -> list[Link]:
    """PyTorch embeds patches with a convolution, and `Vit` with a dense layer."""
    size = config.patch_size
    kernel = Link(
        "patches/kernel",
        f"{theirs}.weight",
        lambda x: x.transpose(2, 3, 1, 0).reshape(-1, len(x)),
        lambda x: x.reshape(size, size, 3, -1).transpose(3, 2, 0, 1),
    )
    return [kernel, Link("patches/bias", f"{theirs}.bias")]


def token_link(ours: str, theirs: str) -> Link:
    return Link(ours, theirs, lambda x: x[0, 0], lambda x: x[None, None])


def register_links(config: VitConfig, theirs: str) -> list[Link]:
    link = Link("registers", theirs, lambda x: x[0], lambda x: x[None])
    return [link] if config.registers else []


def position_link(config: VitConfig, theirs: str) -> Link:
    """A table with a row for [CLS] and one for each patch, resized to the config's grid."""

    def resized(table: np.ndarray) -> np.ndarray:
        # transformers antialiases for DINOv2 with registers, and for no other family.
        grid = resize_grid(table[0, 1:], config.grid, True, antialias=config.registers > 0)
        return np.concatenate([table[0, :1], grid])

    return Link("positions", theirs, resized, lambda x: x[None])


def mlp_links() -> list[Link]:
    return [*linear("mlp/up", "mlp.fc1"), *linear("mlp/down", "mlp.fc2")]


def gated_mlp_links(fused: str, down: str) -> list[Link]:
    return [*fused_linear(("mlp/gate", "mlp/up"), fused), *linear("mlp/down", down)]


def _embeddings(config: VitConfig) -> list[Link]:
    links = [
        token_link("cls", "cls_token"),
        *patch_links(config, "patch_embeddings.projection"),
        *register_links(config, "register_tokens"),
    ]
    if config.absolute_positions:
        links.append(position_link(config, "position_embeddings"))
    return within("", "embeddings.", links)


def _attention(config: VitConfig) -> list[Link]:
    return [
        *linear("attention/query", "attention.attention.query"),
        *linear("attention/key", "attention.attention.key", bias=config.key_bias),
        *linear("attention/value", "attention.attention.value"),
        *linear("attention/out", "attention.output.dense"),
    ]


def _position_bias(config: VitConfig, theirs: str) -> Link:
    def resized(table: np.ndarray) -> np.ndarray:
        return np.concatenate([resize_grid(table[:-3], 2 * config.grid - 1, False), table[-3:]])

    name = f"{theirs}relative_position_bias.relative_position_bias_table"
    return Link("position_bias/table", name, resized)


def vit_and_beit(config: VitConfig) -> list[Link]:
    """A mean-pooling BEiT has no counterpart of `norm`, which starts new."""
    layer = [
        *norm("attention_norm", "layernorm_before"),
        *_attention(config),
        *norm("mlp_norm", "layernorm_after"),
        *linear("mlp/up", "intermediate.dense"),
        *linear("mlp/down", "output.dense"),
    ]
    if config.layer_scale:
        layer += [Link("attention_gate", "lambda_1"), Link("mlp_gate", "lambda_2")]
    if config.layer_position_bias:
        layer.append(_position_bias(config, "attention.attention."))
    last = ("pool_norm", "pooler.layernorm") if config.mean_pooling else ("norm", "layernorm")
    return [
        *_embeddings(config),
        *norm(*last),
        *([_position_bias(config, "encoder.")] if config.shared_position_bias else []),
        *every_layer(config.layers, "encoder.layer", layer),
    ]


def dinov2(config: VitConfig) -> list[Link]:
    gated = gated_mlp_links("mlp.weights_in", "mlp.weights_out")
    layer = [
        *norm("attention_norm", "norm1"),
        *_attention(config),
        Link("attention_gate", "layer_scale1.lambda1"),
        *norm("mlp_norm", "norm2"),
        *(gated if config.gated_mlp else mlp_links()),
        Link("mlp_gate", "layer_scale2.lambda1"),
    ]
    return [
        *_embeddings(config),
        *norm("norm", "layernorm"),
        *every_layer(config.layers, "encoder.layer", layer),
    ]


def siglip_layer_links() -> list[Link]:
    """Links for one `VitBlock`. SigLIP's text tower has the same layers."""
    return [
        *norm("attention_norm", "layer_norm1"),
        *linear("attention/query", "self_attn.q_proj"),
        *linear("attention/key", "self_attn.k_proj"),
        *linear("attention/value", "self_attn.v_proj"),
        *linear("attention/out", "self_attn.out_proj"),
        *norm("mlp_norm", "layer_norm2"),
        *mlp_links(),
    ]


def siglip(config: VitConfig) -> list[Link]:
    def resized(table: np.ndarray) -> np.ndarray:
        return resize_grid(table, config.grid, True)

    pool = [
        token_link("probe", "probe"),
        *fused_linear(QUERY_KEY_VALUE, "attention.in_proj", separator="_"),
        *linear("attention/out", "attention.out_proj"),
        *norm("mlp_norm", "layernorm"),
        *mlp_links(),
    ]
    return [
        *patch_links(config, "embeddings.patch_embedding"),
        Link("positions", "embeddings.position_embedding.weight", resized),
        *norm("norm", "post_layernorm"),
        *(within("pool/", "head.", pool) if config.attention_pooling else []),
        *every_layer(config.layers, "encoder.layers", siglip_layer_links()),
    ]
