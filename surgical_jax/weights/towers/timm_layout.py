"""ViTs under timm's tensor names, which the code of DINO, DINOv2, MAE and iBOT also uses.

This is a way of storing a tower, not a family. Such a checkpoint rarely has a config, so its
architecture is read off its tensors, and it becomes the family that computes the same function.
"""

import dataclasses
import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from surgical_jax.errors import UserError
from surgical_jax.nn.vit import VitConfig
from surgical_jax.storage.files import PathLike
from surgical_jax.weights.mapping import Link, every_layer, fused_linear, linear, norm
from surgical_jax.weights.stored_tensors import StoredTensor
from surgical_jax.weights.towers import links
from surgical_jax.weights.towers.families import IMAGENET_PIXELS, unsupported

Tensors = dict[str, StoredTensor]
NORM_EPSILON = 1e-6
_PATCHES = "patch_embed.proj.weight"
# Training checkpoints hold several copies. These are the ones that their authors evaluate.
_PREFERRED_COPIES = ("teacher", "ema", "base_encoder")
_SPELLINGS = (
    (r"^blocks\.\d+\.(\d+)\.", r"blocks.\1."),  # DINOv2 trains its blocks in groups.
    (r"\.ls(\d)\.weight$", r".ls\1.gamma"),
    (r"\.gamma_(\d)$", r".ls\1.gamma"),
    (r"\.mlp\.w12\.", ".mlp.fc1."),
    (r"\.mlp\.w3\.", ".mlp.fc2."),
    (r"^reg_token$", "register_tokens"),
)
# What can change the tokens. Anything else is a task head, a decoder or a training aid.
_IN_THE_TOWER = re.compile(
    r"(blocks|patch_embed|norm|fc_norm|norm_pre|ln_pre)\..*"
    r"|(?!decoder|mask)\w*(token|tokens|pos_embed|time_embed|temporal_embed)"
    r"|(rope|rel_pos)\w*\..*"
)
_HEAD_WIDTH = 64
_WIDTHS_WITH_16_HEADS = (1152, 1280, 1408, 1664)  # so400m, Huge, giant and Gigantic.


def _copy_prefix(names: list[str], source: PathLike) -> str:
    prefixes = [name.removesuffix(_PATCHES) for name in names if name.endswith(_PATCHES)]
    if not prefixes:
        if any("embeddings." in name and "patch_embedding" in name for name in names):
            raise UserError(
                f"{source} has transformers' tensor names. Name the folder that holds it and its "
                "config.json."
            )
        raise unsupported(source, "no vision transformer that can be recognised")
    for word in _PREFERRED_COPIES:
        prefixes = [x for x in prefixes if re.search(rf"(^|[._]){word}[._]", x)] or prefixes
    if len(prefixes) > 1:
        raise UserError(
            f"{source} holds several towers, under {', '.join(prefixes)}. Save the one that you "
            "want in a file of its own."
        )
    return prefixes[0]


def _tower_tensors(stored: Mapping[str, StoredTensor], prefix: str) -> Tensors:
    tensors = {}
    for name, tensor in stored.items():
        if name.startswith(prefix):
            name = name.removeprefix(prefix)
            for spelling in _SPELLINGS:
                name = re.sub(*spelling, name)
            tensors[name] = tensor
    return tensors


def _heads(width: int, source: PathLike) -> int:
    if width in _WIDTHS_WITH_16_HEADS:
        return 16
    if width % _HEAD_WIDTH:
        raise UserError(
            f"{source} does not record its number of heads, and its width of {width} has no usual "
            'one. Put {"model_args": {"num_heads": N}} beside it, in a .json file of the same name.'
        )
    return width // _HEAD_WIDTH


def _grid(rows: int, registers: int) -> int:
    """The position table may have rows for [CLS], for it and the registers, or for neither."""
    for patches in (rows - 1, rows, rows - 1 - registers):
        if patches > 0 and math.isqrt(patches) ** 2 == patches:
            return math.isqrt(patches)
    return 0


def _architecture(tensors: Tensors, settings: Mapping[str, Any], source: PathLike) -> VitConfig:
    for name in ("cls_token", "pos_embed", "blocks.0.mlp.fc1.weight", "blocks.0.mlp.fc2.weight"):
        if name not in tensors:
            raise unsupported(source, f"a vision transformer with no {name}")
    shapes = {name: tensor.shape for name, tensor in tensors.items()}
    width, patch = shapes[_PATCHES][0], shapes[_PATCHES][-1]
    mlp_width = shapes["blocks.0.mlp.fc2.weight"][-1]
    gated = shapes["blocks.0.mlp.fc1.weight"][0] == 2 * mlp_width
    registers = math.prod(shapes.get("register_tokens", (0,))) // width
    scaled = "blocks.0.ls1.gamma" in tensors
    grid = _grid(math.prod(shapes["pos_embed"]) // width, registers)
    if not grid:
        raise unsupported(source, "a vision transformer whose patches are not in a square")
    # transformers has one class with a norm after the mean, and one each for the other options.
    mean_pooling = "fc_norm.weight" in tensors and not (registers or gated)
    dinov2 = "dinov2_with_registers" if registers else "dinov2"
    kind = "beit" if mean_pooling else dinov2 if registers or gated or scaled else "vit"
    blocks = [int(found[1]) for name in tensors if (found := re.match(r"blocks\.(\d+)\.", name))]
    return VitConfig(
        kind,
        image_size=grid * patch,
        patch_size=patch,
        width=width,
        layers=max(blocks) + 1,
        heads=settings.get("model_args", {}).get("num_heads") or _heads(width, source),
        mlp_width=mlp_width,
        norm_epsilon=NORM_EPSILON,
        layer_scale=float(scaled or kind == dinov2),
        mean_pooling=mean_pooling,
        registers=registers,
        gated_mlp=gated,
    )


def _constant(value: float, size: int) -> StoredTensor:
    return StoredTensor((size,), lambda: np.full(size, value, np.float32))


def _complete(tensors: Tensors, config: VitConfig) -> Tensors:
    """Puts what the checkpoint does without, or keeps elsewhere, where `timm_links` look for it."""
    filled, width = dict(tensors), config.width
    absent = {"attn.qkv.bias": _constant(0, 3 * width)}
    if config.layer_scale:
        absent |= {f"ls{n}.gamma": _constant(1, width) for n in (1, 2)}
    for name, tensor in absent.items():
        if not any(other.endswith(name) for other in tensors):
            filled |= {f"blocks.{n}.{name}": tensor for n in range(config.layers)}

    table, patches = tensors["pos_embed"], config.grid**2
    prefix_rows = math.prod(table.shape) // width - patches

    def rows() -> np.ndarray:
        return table.read().astype(np.float32).reshape(1, -1, width)

    def positions() -> np.ndarray:
        first = rows()[:, :1] if prefix_rows else np.zeros((1, 1, width), np.float32)
        return np.concatenate([first, rows()[:, -patches:]], axis=1)

    filled["pos_embed"] = StoredTensor((1, patches + 1, width), positions)
    if prefix_rows > 1:  # A register's position is a constant, so it can join the register.
        registers = tensors["register_tokens"]
        filled["register_tokens"] = registers._replace(
            read=lambda: registers.read() + rows()[:, 1:prefix_rows]
        )
    return filled


@dataclasses.dataclass(frozen=True)
class TimmTower:
    """`prefix` is where the checkpoint keeps it, and `left_out` names the modules beside it."""

    config: VitConfig
    tensors: Tensors
    prefix: str
    left_out: tuple[str, ...]


def find_timm_tower(
    stored: Mapping[str, StoredTensor], settings: Mapping[str, Any], source: PathLike
) -> TimmTower:
    """The tower among a checkpoint's tensors. `settings` is timm's config.json, or empty."""
    prefix = _copy_prefix(list(stored), source)
    beside = _tower_tensors(stored, prefix)
    tensors = {name: x for name, x in beside.items() if _IN_THE_TOWER.fullmatch(name)}
    pixels = settings.get("pretrained_cfg", {})
    config = dataclasses.replace(
        _architecture(tensors, settings, source),
        pixel_mean=tuple(pixels.get("mean", IMAGENET_PIXELS["pixel_mean"])),
        pixel_std=tuple(pixels.get("std", IMAGENET_PIXELS["pixel_std"])),
    )
    known = {link.theirs for link in timm_links(config)}
    if strange := sorted(tensors.keys() - known):
        raise unsupported(source, f"a vision transformer with {strange[0]}")
    left_out = sorted({name.partition(".")[0] for name in beside.keys() - tensors.keys()})
    return TimmTower(config, _complete(tensors, config), prefix, tuple(left_out))


def timm_links(config: VitConfig, key_bias: bool = False) -> list[Link]:
    """`key_bias` links the keys' bias even for a family that has none."""
    qkv = fused_linear(links.QUERY_KEY_VALUE, "attn.qkv")
    layer = [
        *norm("attention_norm", "norm1"),
        # A key's bias adds the same to all of a query's scores, so it can be dropped.
        *(link for link in qkv if key_bias or config.key_bias or link.ours != "attention/key/bias"),
        *linear("attention/out", "attn.proj"),
        *norm("mlp_norm", "norm2"),
        *(links.gated_mlp_links("mlp.fc1", "mlp.fc2") if config.gated_mlp else links.mlp_links()),
    ]
    if config.layer_scale:
        layer += [Link("attention_gate", "ls1.gamma"), Link("mlp_gate", "ls2.gamma")]
    return [
        links.token_link("cls", "cls_token"),
        links.position_link(config, "pos_embed"),
        *links.register_links(config, "register_tokens"),
        *links.patch_links(config, "patch_embed.proj"),
        *(norm("pool_norm", "fc_norm") if config.mean_pooling else norm("norm", "norm")),
        *every_layer(config.layers, "blocks", layer),
    ]
