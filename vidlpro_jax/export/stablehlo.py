"""VidLPRO's two towers as functions for jax.export."""

from pathlib import Path
from typing import Any

import jax
import numpy as np

from surgical_jax.export import stablehlo
from surgical_jax.nn.layers import Compute
from surgical_jax.weights import trees
from surgical_jax.weights.bundle import Bundle
from vidlpro_jax.inference.model import read_model_config
from vidlpro_jax.modeling.model import VidLPRO
from vidlpro_jax.weights.description import as_description

_SIGNATURES = """| Function | Inputs | Output |
|---|---|---|
| `embed_video` | uint8 [batch, {frames}, {size}, {size}, 3] | unit vectors |
| `embed_image` | uint8 [batch, {size}, {size}, 3] | unit vectors |
| `embed_text` | int32 ids [batch, {length}] from [CLS] to [SEP], padded; int32 lengths [batch] | unit vectors |"""  # noqa: E501


def write_stablehlo(folder: Path, bundle: Bundle, dtype: str) -> None:
    network = VidLPRO(read_model_config(bundle), Compute(dtype, attention="xla"))
    settings, batch = as_description(bundle.config).preprocessing, stablehlo.batch_size()
    frames, size, length = (settings[key] for key in ("num_frames", "image_size", "text_length"))

    def embed_video(params: trees.Params, clips: jax.Array) -> Any:
        return network.apply({"params": params}, clips, method="embed_video")

    def embed_text(params: trees.Params, tokens: jax.Array, lengths: jax.Array) -> Any:
        return network.apply({"params": params}, tokens, lengths, method="encode_text")[1]

    def shaped(kind: Any, *shape: int) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((batch, *shape), kind)

    functions: dict[str, stablehlo.Function] = {
        "embed_video": (embed_video, [shaped(np.uint8, frames, size, size, 3)]),
        "embed_image": (lambda p, x: embed_video(p, x[:, None]), [shaped(np.uint8, size, size, 3)]),
        "embed_text": (embed_text, [shaped(np.int32, length), shaped(np.int32)]),
    }
    signatures = _SIGNATURES.format(frames=frames, size=size, length=length)
    stablehlo.write_functions(folder, bundle, dtype, functions, signatures)
