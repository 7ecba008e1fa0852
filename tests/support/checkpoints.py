"""PyTorch checkpoints with every tensor randomised, as transformers saves them."""

import copy
import json

import numpy as np
import safetensors.numpy
import torch
import transformers

SMALL = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 48,
}
PICTURE = {"image_size": 24, "patch_size": 8}


def randomised(model, seed=0):
    """Zero biases and unit norms, as transformers starts them, would hide a wrong mapping."""
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for name, tensor in model.named_parameters():
            noise = torch.randn(tensor.shape, generator=generator)
            spread = 0.2 if tensor.ndim == 1 or "bias" in name else tensor[0].numel() ** -0.5
            is_scale = "lambda" in name or ("norm" in name.lower() and name.endswith("weight"))
            tensor.copy_(is_scale + spread * noise)
    return model.eval()


def vit(**settings):
    config = transformers.ViTConfig(**SMALL | PICTURE | settings)
    return randomised(transformers.ViTModel(config))


def beit(**settings):
    config = transformers.BeitConfig(
        **SMALL | PICTURE | {"use_relative_position_bias": True} | settings
    )
    return randomised(transformers.BeitModel(config))


def bert(**settings):
    small = {"vocab_size": 120, "max_position_embeddings": 40, "num_hidden_layers": 3}
    return randomised(
        transformers.BertForMaskedLM(transformers.BertConfig(**SMALL | small | settings))
    )


def edit_config(folder, **changes):
    """None takes a key out."""
    path = folder / "config.json"
    edited = json.loads(path.read_text()) | changes
    path.write_text(json.dumps({key: value for key, value in edited.items() if value is not None}))


def pixel_values(images):
    return torch.tensor(images / 127.5 - 1, dtype=torch.float32).permute(0, 3, 1, 2)


def saved_gradients(model, folder):
    """PyTorch's gradients under the names that its tensors have on disk."""
    holder = copy.deepcopy(model)
    for target, source in zip(holder.parameters(), model.parameters(), strict=True):
        target.data = torch.zeros_like(source) if source.grad is None else source.grad
    holder.save_pretrained(folder)
    return safetensors.numpy.load_file(folder / "model.safetensors")


def relative_error(found, expected):
    """The norm of the difference over the norm, of arrays or of all arrays of two mappings."""
    if isinstance(expected, dict):
        found, expected = (
            np.concatenate([np.ravel(arrays[name]) for name in sorted(expected)])
            for arrays in (found, expected)
        )
    expected = np.asarray(expected, np.float64)
    return np.linalg.norm(np.asarray(found) - expected) / np.linalg.norm(expected)
