"""Models by hub name on a machine with no network, from caches that the real client wrote."""

import shutil
import subprocess
import sys
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import safetensors.numpy

from surgical_jax.errors import UserError
from surgical_jax.weights.hub import _warn_of_doubt
from surgical_jax.weights.sources import find_file, needs_download, open_tensors
from surgical_jax.weights.tokenizer import BERT_SPECIALS
from tests.support import runs
from tests.support.hub import served


@pytest.fixture
def hub(tmp_path, monkeypatch):
    _warn_of_doubt.cache_clear()
    with served(tmp_path, monkeypatch) as server:
        folder = server.root / "lab" / "model"
        folder.mkdir(parents=True)
        safetensors.numpy.save_file({"weight": np.arange(3.0)}, folder / "model.safetensors")
        (folder / "config.json").write_text("{}")
        (folder / "preprocessor_config.json").write_text('{"image_mean": 0.3}')
        yield server


def test_a_whole_download_needs_no_request_even_for_a_file_that_is_absent(hub, caplog):
    huggingface_hub.snapshot_download("lab/model")
    hub.requests.clear()
    assert find_file("lab/model", "tokenizer.json") is None
    assert open_tensors("lab/model")["weight"].read().tolist() == [0, 1, 2]
    assert not needs_download("lab/model")
    assert (hub.requests, caplog.messages) == ([], [])


def test_a_file_that_was_left_out_of_a_download_is_not_taken_for_absent(hub):
    huggingface_hub.snapshot_download("lab/model", ignore_patterns="preprocessor*")
    hub.go_offline()
    with pytest.raises(UserError, match="offline mode is on.*`hf download lab/model`"):
        find_file("lab/model", "preprocessor_config.json")


def test_a_cache_with_no_list_of_files_counts_as_complete_once_it_has_weights(hub, caplog):
    for name in ("config.json", "model.safetensors"):
        weights = Path(huggingface_hub.hf_hub_download("lab/model", name))
    hub.go_offline()
    assert [find_file("lab/model", "tokenizer.json") for _ in range(2)] == [None, None]
    (warning,) = caplog.messages
    assert "has no tokenizer.json" in warning and "`hf download lab/model`" in warning
    weights.unlink()
    with pytest.raises(UserError, match="`hf download lab/model`"):
        find_file("lab/model", "tokenizer.json")


def test_the_hub_s_word_that_a_file_is_absent_holds_offline(hub, caplog):
    assert find_file("lab/model", "config.json") and not find_file("lab/model", "vocab.txt")
    hub.go_offline()
    assert (find_file("lab/model", "vocab.txt"), caplog.messages) == (None, [])


def test_weights_in_the_cache_are_preferred_to_another_format_on_the_hub(hub):
    folder = hub.root / "lab" / "model"
    safetensors.numpy.save_file({"shard": np.ones(1)}, folder / "part.safetensors")
    index = '{"weight_map": {"shard": "part.safetensors"}}'
    (folder / "model.safetensors.index.json").write_text(index)
    huggingface_hub.snapshot_download("lab/model", ignore_patterns="model.safetensors")
    hub.go_offline()
    assert list(open_tensors("lab/model")) == ["shard"]


def test_weights_are_looked_for_without_a_download(hub):
    assert needs_download("lab/model")
    assert {method for method, _ in hub.requests} == {"HEAD"}
    (hub.root / "lab" / "model" / "model.safetensors").unlink()
    with pytest.raises(UserError, match="has neither"):
        needs_download("lab/model")
    with pytest.raises(UserError, match="Check the name"):
        needs_download("lab/modle")


@pytest.mark.integration
def test_training_offline_from_a_cache_that_hf_download_wrote(hub, tiny_run, tmp_path):
    """The tower has a .bin file and no image processor, and BERT has only a vocab.txt."""
    import torch

    from tests.support import checkpoints

    vision, text = hub.root / "lab" / "beit", hub.root / "lab" / "bert"
    tower = checkpoints.beit(num_hidden_layers=1, image_size=16)
    tower.save_pretrained(vision)
    stored = safetensors.numpy.load_file(vision / "model.safetensors")
    torch.save({k: torch.tensor(v) for k, v in stored.items()}, vision / "pytorch_model.bin")
    (vision / "model.safetensors").unlink()
    checkpoints.bert(num_hidden_layers=2).save_pretrained(text)
    (text / "vocab.txt").write_text("\n".join([*BERT_SPECIALS, "the", "grasper"]))
    for name in ("lab/beit", "lab/bert"):
        subprocess.run([Path(sys.executable).with_name("hf"), "download", name], check=True)
    shutil.rmtree(hub.root)
    hub.requests.clear()

    settings = {"model__vision_init": "lab/beit", "model__text_init": "lab/bert", "train__steps": 1}
    flags = runs.flags("vidlpro", tiny_run("vidlpro")[0], tmp_path / "run", **settings)
    assert runs.train_here("vidlpro", [*flags, "--config.optimizer.learning_rate=0"]) == 0
    assert hub.requests == []
    assert stored["embeddings.cls_token"].tobytes() in runs.weights(tmp_path / "run").values()
