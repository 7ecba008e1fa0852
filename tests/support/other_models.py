"""Other labs' models in PyTorch with every tensor randomised, saved as their authors save them."""

import importlib
import io
import json
import sys
import types
from pathlib import Path

import pytest
import sentencepiece
import tokenizers
import torch
import transformers

from surgical_jax.weights.tokenizer import word_tokenizer
from tests.support.checkpoints import PICTURE, SMALL, randomised

TEXTS = ["the hook frees the gallbladder", "a clip, on the Cystic duct.", "red", "green and blue"]
_SURGCLIP_PACKAGE = Path(__file__).parents[2] / ".venv" / "surgclip" / "surgclip"


def _surgclip_module(name):
    if not _SURGCLIP_PACKAGE.is_dir():
        pytest.skip("The authors' package is missing. `make .venv/surgclip` installs it.")
    # Its __init__.py needs torchvision and transformers 4, so an empty one stands in.
    package = sys.modules.setdefault("surgclip", types.ModuleType("surgclip"))
    package.__path__ = [str(_SURGCLIP_PACKAGE)]
    return importlib.import_module(f"surgclip.{name}")


def surgclip(folder, full_size=False):
    """The authors' model, saved as `folder`/model.pth. The tiny one has a tokenizer beside it."""
    config = _surgclip_module("config").get_config("SurgCLIP-B")
    vision, text = config.model.vision_encoder, config.model.text_encoder
    bert = transformers.BertConfig.from_json_file(text.config)
    if not full_size:
        tokenizer = word_tokenizer(TEXTS)
        tokenizer.save(folder)
        sizes = {"hidden_size": 32, "num_attention_heads": 1, "vocab_size": len(tokenizer)}
        bert = transformers.BertConfig(**SMALL | sizes)
        sizes = {"embed_dim": 128, "num_heads": 2, "depth": 2, "img_size": 24, "patch_size": 8}
        settings = json.loads(Path(vision.config).read_text()) | sizes
        vision.config, vision.d_model, text.d_model = folder / "vit.json", 128, 32
        vision.config.write_text(json.dumps(settings))

    class WithoutDownload(_surgclip_module("model").SurgCLIP):
        def build_text_encoder(self):
            return transformers.BertModel(bert, add_pooling_layer=False)

    model = WithoutDownload(config, tokenizer=None)
    temperature, model.temp = model.temp, None
    randomised(model).temp = torch.nn.Parameter(0.8 * temperature.detach())
    with torch.no_grad():  # As large as the patches, so that a wrong row would show.
        model.vision_encoder.model.time_embed.normal_(generator=torch.Generator().manual_seed(1))
        model.vision_encoder.model.pos_embed.normal_(generator=torch.Generator().manual_seed(2))
    torch.save(model.state_dict(), folder / "model.pth")
    return model


def siglip(folder, text_length=48):
    """A tiny model and its processor, both saved in `folder`."""
    folder.mkdir(exist_ok=True)
    pieces = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(text.lower() for text in TEXTS),
        model_writer=pieces,
        vocab_size=300,
        hard_vocab_limit=False,
        byte_fallback=True,
        minloglevel=2,
        num_threads=1,
        **{"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1},
    )
    (folder / "spiece.model").write_bytes(pieces.getvalue())
    tokenizer = transformers.SiglipTokenizer(
        str(folder / "spiece.model"), model_max_length=text_length
    )
    text = {"vocab_size": 300, "max_position_embeddings": text_length, "num_hidden_layers": 3}
    text |= {"bos_token_id": None, "eos_token_id": 1}
    config = transformers.SiglipConfig(text_config=SMALL | text, vision_config=SMALL | PICTURE)
    model = randomised(transformers.SiglipModel(config))
    pictures = transformers.SiglipImageProcessorPil(size={"height": 24, "width": 24})
    for part in (model, tokenizer, pictures):
        part.save_pretrained(folder)
    return model, tokenizer, pictures


def clip(folder, text_length=77, full_size=False):
    """A model and its processor, saved in `folder`. Its tokenizer spells all but one word."""
    letters = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    words = [*letters, *(f"{x}</w>" for x in letters), "th", "the</w>"]
    ids = {word: n for n, word in enumerate([*words, "<|startoftext|>", "<|endoftext|>"])}
    tokenizer = transformers.CLIPTokenizer(vocab=ids, merges=[("t", "h"), ("th", "e</w>")])
    text = {"bos_token_id": len(ids) - 2, "eos_token_id": len(ids) - 1}
    if full_size:
        config = transformers.CLIPConfig(text_config=text, vision_config={"patch_size": 16})
    else:
        text |= {"vocab_size": len(ids), "max_position_embeddings": text_length, "hidden_size": 16}
        sections = {"text_config": SMALL | text, "vision_config": SMALL | PICTURE}
        config = transformers.CLIPConfig(**sections, projection_dim=12)
    model, side = transformers.CLIPModel(config), config.vision_config.image_size
    scale, model.logit_scale = model.logit_scale, None
    randomised(model).logit_scale = scale
    pictures = transformers.CLIPImageProcessorPil(size={"shortest_edge": side}, crop_size=side)
    for part in (model, tokenizer, pictures):
        part.save_pretrained(folder)
    return model, tokenizer, pictures
