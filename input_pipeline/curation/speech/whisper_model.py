"""Loads a Whisper checkpoint in transformers' format into the openai-whisper package."""

import math
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from surgical_jax.errors import UserError, import_extra, unknown
from surgical_jax.media.identity import whole_hash
from surgical_jax.storage.cache import Cache, digest
from surgical_jax.storage.files import read_json
from surgical_jax.weights.sources import find_file, open_tensors, read_config

_SIZES = {
    **{size + only: size + only for size in ("tiny", "base", "small") for only in ("", ".en")},
    **{size: size for size in ("medium", "medium.en", "large-v2", "large-v3", "large-v3-turbo")},
    "large-v1": "large",
    "large": "large-v3",
    "turbo": "large-v3-turbo",
}
_RENAMES = (
    (r"^model\.", ""),
    (r"\.layers\.", ".blocks."),
    ("self_attn_layer_norm", "attn_ln"),
    ("encoder_attn_layer_norm", "cross_attn_ln"),
    ("final_layer_norm", "mlp_ln"),
    ("self_attn", "attn"),
    ("encoder_attn", "cross_attn"),
    ("q_proj", "query"),
    ("k_proj", "key"),
    ("v_proj", "value"),
    ("out_proj", "out"),
    ("fc1", "mlp.0"),
    ("fc2", "mlp.2"),
    (r"embed_positions\.weight", "positional_embedding"),
    ("embed_tokens", "token_embedding"),
    (r"encoder\.layer_norm", "encoder.ln_post"),
    (r"decoder\.layer_norm", "decoder.ln"),
)
_DIMENSIONS = {
    "n_mels": "num_mel_bins",
    "n_audio_ctx": "max_source_positions",
    "n_audio_state": "d_model",
    "n_audio_head": "encoder_attention_heads",
    "n_audio_layer": "encoder_layers",
    "n_vocab": "vocab_size",
    "n_text_ctx": "max_target_positions",
    "n_text_state": "d_model",
    "n_text_head": "decoder_attention_heads",
    "n_text_layer": "decoder_layers",
}


def whisper_source(name: str) -> str:
    """A hub name or an absolute folder, for a size, a hub name or a folder."""
    if name in _SIZES:
        return f"openai/whisper-{_SIZES[name]}"
    if Path(name).expanduser().exists():
        return str(Path(name).expanduser().absolute())
    if "/" not in name:
        raise unknown("Whisper size", name, _SIZES)
    return name


def whisper_fingerprint(source: str, cache: Cache) -> str:
    """A hub model's name, or the content of a folder, which may be moved or trained further."""
    if not Path(source).is_dir():
        return source
    suffixes = (".json", ".safetensors", ".bin")
    files = sorted(file for file in Path(source).iterdir() if file.suffix in suffixes)
    return digest([whole_hash(file, cache) for file in files])


def _config(source: str) -> dict[str, Any]:
    config = read_config(source)
    if config.get("model_type") != "whisper" or not config.keys() >= set(_DIMENSIONS.values()):
        raise UserError(f"{source} is not a Whisper model. Try --whisper small.")
    return config


def copies_that_fit(source: str) -> int:
    """How many processes can hold this model in half of the machine's memory. Downloads it."""
    _config(source)
    weights = 4 * sum(math.prod(tensor.shape) for tensor in open_tensors(source).values())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return max(memory // 2 // (weights + 10**9), 1)


def _renamed(name: str) -> str:
    for pattern, replacement in _RENAMES:
        name = re.sub(pattern, replacement, name)
    return name


def _remembering_last(encode: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """The speech check, each decoding and the word alignment all encode the same window."""
    last: list[Any] = []

    def remembered(mel: Any) -> Any:
        if not (last and last[0].equal(mel)):
            last[:] = mel, encode(mel)
        return last[1]

    return remembered


def load_whisper(source: str) -> Any:
    """The model, on a GPU if torch finds one."""
    whisper = import_extra("whisper", "curation")
    import torch

    # Workers supply the parallelism. A fixed count also keeps rounding, and so words, the same.
    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(1)
    config = _config(source)
    sizes = {ours: config[theirs] for ours, theirs in _DIMENSIONS.items()}
    model = whisper.Whisper(whisper.ModelDimensions(**sizes))
    stored = {_renamed(name): tensor for name, tensor in open_tensors(source).items()}
    stored.pop("proj_out.weight", None)  # Tied to the token embedding.
    state = model.state_dict()
    wanted = {(name, tuple(tensor.shape)) for name, tensor in state.items()}
    if odd := wanted ^ {(name, tensor.shape) for name, tensor in stored.items()}:
        raise UserError(f"The tensors of {source} do not fit its config.json: {min(odd)[0]}.")
    for name, tensor in stored.items():
        state[name].copy_(torch.tensor(tensor.read().astype("float32", copy=False)))
    generation = find_file(source, "generation_config.json")
    heads = torch.zeros(sizes["n_text_layer"], sizes["n_text_head"], dtype=torch.bool)
    for layer, head in (generation and read_json(generation).get("alignment_heads")) or ():
        if layer < len(heads):  # A distilled model may list its teacher's layers.
            heads[layer, head] = True
    if heads.any():
        model.alignment_heads = heads.to_sparse()
    model.encoder.forward = _remembering_last(model.encoder.forward)
    return model.to("cuda" if torch.cuda.is_available() else "cpu").eval()
