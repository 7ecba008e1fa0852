"""Small, randomly filled ViT, BLIP and GPT-2 checkpoints, saved by transformers."""

import torch
import transformers

from surgical_jax.weights.tokenizer import byte_tokenizer, word_tokenizer

SIZES = {
    "hidden_size": 24,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 32,
}


def save_checkpoints(folder):
    pieces, words = word_tokenizer(["question the hook"]), byte_tokenizer(["the grasper hooks"])
    picture = SIZES | {"image_size": 16, "patch_size": 8}
    text = SIZES | {"vocab_size": len(pieces), "encoder_hidden_size": 24, "bos_token_id": 2}
    blip = transformers.BlipConfig(text_config=text | {"sep_token_id": 3}, vision_config=picture)
    ends = {"bos_token_id": 0, "eos_token_id": 0}
    gpt2 = transformers.GPT2Config(vocab_size=len(words), n_embd=24, n_layer=2, n_head=2, **ends)
    models = {
        "vit": transformers.ViTModel(transformers.ViTConfig(**picture)),
        "blip": transformers.BlipForQuestionAnswering(blip),
        "gpt2": transformers.GPT2LMHeadModel(gpt2),
    }
    torch.manual_seed(0)
    for name, model in models.items():
        for parameter in model.parameters():
            torch.nn.init.normal_(parameter, std=0.4)
        model.save_pretrained(folder / name)
    pieces.save(folder / "blip")
    words.save(folder / "gpt2")
    return tuple(str(folder / name) for name in models)
