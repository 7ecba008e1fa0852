"""Pure LoRA adapters as PEFT's own files. Writing them needs neither PEFT nor PyTorch."""

from pathlib import Path

import numpy as np

from pitvqa_jax.modeling.adapters import AdapterConfig
from pitvqa_jax.weights.bundle import as_description
from surgical_jax.storage.files import write_json
from surgical_jax.weights.bundle import Bundle, save_tensors

BASE = "decoder_without_adapters"
_USAGE = """
## In PEFT

peft/ holds the LoRA adapters as they were exported, so export again after fine-tuning.
{where}
The result takes the place of decoder/ in the `transformers` format: it reads the grounded
encoder's output, and cannot answer without it.

    base = transformers.GPT2LMHeadModel.from_pretrained("{base}", dtype=torch.float32)
    decoder = peft.PeftModel.from_pretrained(base, "FOLDER/peft")
"""
_BASE_HERE = f"They go on {BASE}/, since decoder/ has them merged in already."
_BASE_ELSEWHERE = (
    f"They go on the frozen GPT-2 that they were trained beside, which is {BASE}/ in this model's "
    "`transformers` export."
)
_NO_FILES = "\n## In PEFT\n\nThere are no PEFT files. {why}\n"
_NO_ADAPTERS = "This model has no adapters: GPT-2's own weights were trained."
_NOT_LORA = (
    "This model's adapters ({method}) include MoRA, whose square matrix works on rotated blocks of "
    "the input. That is not a product of two low-rank matrices, and PEFT has no layer for it. The "
    "`transformers` format merges them into GPT-2, and the `torch` format keeps them apart."
)


def _adapters(bundle: Bundle) -> AdapterConfig:
    return as_description(bundle.config).model.adapters


def is_pure_lora(bundle: Bundle) -> bool:
    return _adapters(bundle).method == "lora"


def write_peft(folder: Path, bundle: Bundle, dtype: str, has_base: bool = False) -> str:
    """Writes peft/ if PEFT can hold the adapters. Returns the README's section in either case."""
    adapters = _adapters(bundle)
    if not is_pure_lora(bundle):
        why = _NO_ADAPTERS if adapters.method == "full" else _NOT_LORA
        return _NO_FILES.format(why=why.format(method=adapters.method))
    tensors = {
        f"base_model.model.transformer.h.{layer}.attn.c_attn.lora_{part}.weight": np.transpose(
            bundle.params["decoder"][f"layer_{layer}"]["attention"]["adapter"][ours]
        ).astype(dtype)
        for layer in range(len(adapters.lora_ranks))
        for part, ours in (("A", "lora_a"), ("B", "lora_b"))
    }
    rank = adapters.lora_ranks[0]
    settings = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "target_modules": ["c_attn"],
        "r": rank,
        "lora_alpha": rank,  # PEFT scales the update by alpha / r, and the paper does not scale it.
        "lora_dropout": adapters.dropout,
        "fan_in_fan_out": True,  # GPT-2 stores its kernels as [inputs, outputs].
        "inference_mode": True,
    }
    write_json(folder / "peft" / "adapter_config.json", settings)
    save_tensors(folder / "peft" / "adapter_model.safetensors", tensors, format="pt")
    if has_base:
        return _USAGE.format(where=_BASE_HERE, base=f"FOLDER/{BASE}")
    return _USAGE.format(where=_BASE_ELSEWHERE, base="BASE")
