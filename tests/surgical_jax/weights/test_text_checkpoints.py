"""Variations in how transformers' text models are saved, which must all read alike."""

import dataclasses

import jax
import numpy as np
import pytest
import safetensors.torch
import transformers

from pitvqa_jax.modeling.model import param_shapes
from pitvqa_jax.weights.convert import load_gpt2, read_gpt2_config
from surgical_jax.errors import UserError
from surgical_jax.nn.vit import VitConfig
from surgical_jax.weights.tokenizer import load_tokenizer
from tests.support import checkpoints, tiny_pitvqa
from tests.support.checkpoints import edit_config
from vidlpro_jax.modeling.model import ModelConfig
from vidlpro_jax.weights.convert import load_backbones, read_bert_config


def bert_weights(folder):
    vision = VitConfig(image_size=8, patch_size=8, width=8, layers=1, heads=1, mlp_width=8)
    config = ModelConfig(vision, read_bert_config(folder), fusion_layers=1)
    return {name: read() for name, read in load_backbones(config, "", folder).items()}


@pytest.mark.parametrize(
    "head", ["SequenceClassification", "TokenClassification", "QuestionAnswering", "MaskedLM"]
)
def test_a_bert_with_any_head_no_type_and_one_of_each_tied_pair(head, tmp_path):
    theirs = getattr(transformers, f"BertFor{head}")(checkpoints.bert().config)
    checkpoints.randomised(theirs).save_pretrained(tmp_path)
    expected = bert_weights(tmp_path)
    table = theirs.bert.embeddings.word_embeddings.weight.detach()
    np.testing.assert_array_equal(expected["text/embeddings/words"], table)

    state = {name: x.clone() for name, x in theirs.state_dict().items()}
    if head == "MaskedLM":
        del state["bert.embeddings.word_embeddings.weight"], state["cls.predictions.bias"]
    safetensors.torch.save_file(state, tmp_path / "model.safetensors")
    edit_config(tmp_path, model_type=None)
    assert jax.tree.all(jax.tree.map(np.array_equal, bert_weights(tmp_path), expected))
    with pytest.raises(UserError, match="not a GPT-2"):
        read_gpt2_config(tmp_path)


@pytest.mark.parametrize("head", ["LMHeadModel", "DoubleHeadsModel", "ForSequenceClassification"])
def test_a_gpt2_with_any_head_no_type_and_its_table_in_the_head(head, tmp_path):
    sizes = {"vocab_size": 9, "n_embd": tiny_pitvqa.WIDTH, "n_layer": 2, "n_head": 2}
    theirs = getattr(transformers, f"GPT2{head}")(
        transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0)
    )
    theirs.save_pretrained(tmp_path)
    safetensors.torch.save_model(theirs, tmp_path / "model.safetensors")  # Keeps lm_head.weight.
    edit_config(tmp_path, model_type=None)
    config = read_gpt2_config(tmp_path)
    shapes = param_shapes(dataclasses.replace(tiny_pitvqa.tiny_config(9), decoder=config))
    words = load_gpt2(tmp_path, config, shapes)["decoder/words"]()
    np.testing.assert_array_equal(words, theirs.transformer.wte.weight.detach())
    with pytest.raises(UserError, match="must be a BERT"):
        read_bert_config(tmp_path)


def test_a_tokenizer_whose_config_has_no_type(tmp_path):
    (tmp_path / "config.json").write_text('{"hidden_size": 8}')
    (tmp_path / "vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\nhook\n##s")
    assert load_tokenizer(tmp_path).encode("Hooks") == [5, 6]
    (tmp_path / "vocab.txt").unlink()
    (tmp_path / "vocab.json").write_text('{"<|endoftext|>": 0, "a": 1, "b": 2, "ab": 3}')
    (tmp_path / "merges.txt").write_text("#version: 0.2\na b\n")
    assert load_tokenizer(tmp_path).encode("aba") == [3, 1]
