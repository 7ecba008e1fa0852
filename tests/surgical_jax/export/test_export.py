"""Exports are checked by running the very examples that their READMEs give."""

import json
import os
import re
import shutil
import subprocess
import sys

import jax
import numpy as np
import pytest
import safetensors.numpy
import torch
import transformers

import pitvqa_jax
import vidlpro_jax
from pitvqa_jax.modeling.model import PitVqa, Text
from pitvqa_jax.weights.bundle import read_trained
from surgical_jax import cli
from surgical_jax.errors import UserError
from surgical_jax.weights import trees
from surgical_jax.weights.bundle import read_bundle
from surgical_jax.weights.tokenizer import byte_tokenizer, word_tokenizer
from surgical_jax.weights.vit import read_vit_config
from tests.support import checkpoints, runs, towers
from tests.support.checkpoints import SMALL, pixel_values, randomised, relative_error

IMAGES = np.random.default_rng(0).integers(256, size=(3, 16, 16, 3), dtype=np.uint8)
TEXTS = ["the hook", "during dissection, the grasper moves left"]
LOAD = {"vidlpro": vidlpro_jax.load, "pitvqa": pitvqa_jax.load}


def export(model, out, *flags):
    assert (
        cli.main(model, f"{model}_jax.commands", ["export", f"--out={out}", *map(str, flags)]) == 0
    )
    return out


def example(folder):
    (code,) = re.findall(r"```python\n(.*?)```", (folder / "README.md").read_text(), re.DOTALL)
    return code.replace("FOLDER", str(folder))


def run_example(folder):
    namespace = {}
    exec(example(folder), namespace)
    return namespace


def tensors(folder):
    return safetensors.numpy.load_file(folder / "model.safetensors")


def assert_returned(original, exported, unused, prefix=""):
    wanted = {
        n.removeprefix(prefix): x for n, x in tensors(original).items() if not re.search(unused, n)
    }
    found = tensors(exported)
    assert [name for name, x in wanted.items() if not np.array_equal(found[name], x)] == []
    assert len(wanted) > 20


def assert_same_embeddings(model, exported, pixel_values=pixel_values):
    stock = run_example(exported)
    with torch.no_grad():
        errors = [
            relative_error(
                stock["embed_frames"](pixel_values(IMAGES)), model.embed_videos(list(IMAGES))
            ),
            relative_error(stock["embed_texts"](TEXTS), model.embed_texts(TEXTS)),
        ]
    print("relative errors", errors)
    assert max(errors) < 1e-4


def our_logits(source, ids, question_length):
    trained = read_trained(source)
    network, positions = PitVqa(trained.description.model), np.indices(ids.shape)[1]
    text = Text(ids, positions, np.ones_like(ids), positions < question_length)

    def logits(params):
        return network.run("__call__", params, network.run("encode_images", params, IMAGES), text)

    return np.asarray(jax.jit(logits)(trained.params))


def assert_same_logits(source, exported):
    ids = np.random.default_rng(0).integers(1, 200, size=(3, 7))
    with torch.no_grad():
        found = run_example(exported)["logits"](pixel_values(IMAGES), torch.tensor(ids), 4)
    error = relative_error(found, our_logits(source, ids, 4))
    print("relative error", error)
    assert error < 1e-4


@pytest.mark.parametrize("make", [checkpoints.vit, checkpoints.beit])
def test_vidlpros_backbones_come_back_bit_for_bit(make, tmp_path):
    make(image_size=16).save_pretrained(tmp_path / "vision")
    checkpoints.bert().save_pretrained(tmp_path / "text")
    word_tokenizer(TEXTS).save(tmp_path / "text")
    config = ["--config=vidlpro:demo", "--config.data.image_size=16", "--config.model.pooling=cls"]
    config += [f"--config.model.{part}_init={tmp_path / part}" for part in ("vision", "text")]
    bundle = export("vidlpro", tmp_path / "bundle", *config)
    out = export("vidlpro", tmp_path / "out", "--model", bundle, "--format=transformers")
    assert_returned(tmp_path / "vision", out / "vision", r"pooler\.dense")
    assert_returned(tmp_path / "text", out / "text", r"predictions\.decoder")
    assert_same_embeddings(vidlpro_jax.load(bundle), out)


@pytest.mark.integration
@pytest.mark.parametrize(
    ("make", "pooling"), [(towers.dinov2_with_registers, "mean"), (towers.siglip, "cls")]
)
def test_the_example_pools_other_towers_as_the_model_does(make, pooling, tmp_path):
    make().save_pretrained(tmp_path / "vision")
    settings = {"data.image_size": 16, "model.pooling": pooling}
    settings["model.vision_init"] = tmp_path / "vision"
    config = ["--config=vidlpro:demo", *(f"--config.{key}={x}" for key, x in settings.items())]
    bundle = export("vidlpro", tmp_path / "bundle", *config)
    out = export("vidlpro", tmp_path / "out", "--model", bundle, "--format=transformers")
    tower = read_vit_config(out / "vision")
    assert_same_embeddings(vidlpro_jax.load(bundle), out, lambda x: towers.normalised(x, tower))


@pytest.mark.integration
@pytest.mark.parametrize("model", ["vidlpro", "pitvqa"])
def test_a_timm_tower_comes_back_bit_for_bit(model, tiny_run, tmp_path, capsys):
    state = towers.TimmLike(size=16).timm_names()
    torch.save({"model": state}, tmp_path / "tower.pth")
    config = [f"--config={model}:demo", "--config.data.image_size=16", "--format=timm"]
    out = export(
        model, tmp_path / "out", *config, f"--config.model.vision_init={tmp_path}/tower.pth"
    )
    found = tensors(out / "vision")
    assert found.keys() == state.keys()
    assert all(np.array_equal(found[name], x) for name, x in state.items())
    assert read_vit_config(out / "vision") == read_vit_config(tmp_path / "tower.pth")

    refused = ["export", f"--model={tiny_run(model)[1]}", "--format=timm", f"--out={tmp_path}/no"]
    assert cli.main(model, f"{model}_jax.commands", refused) == 2
    assert "Use --format transformers" in capsys.readouterr().err
    assert not (tmp_path / "no").exists()


@pytest.mark.integration
def test_pitvqas_backbones_come_back_bit_for_bit_with_vidlpros_tower(tmp_path):
    checkpoints.beit(image_size=16).save_pretrained(tmp_path / "beit")
    first = export(
        "vidlpro",
        tmp_path / "vidlpro",
        *(
            "--config=vidlpro:demo",
            "--config.data.image_size=16",
            f"--config.model.vision_init={tmp_path / 'beit'}",
        ),
    )
    changed = tensors(first) | {"video/image/norm/bias": np.linspace(0, 1, 32, dtype=np.float32)}
    safetensors.numpy.save_file(changed, first / "model.safetensors")
    tower = (
        export("vidlpro", tmp_path / "tower", "--model", first, "--format=transformers") / "vision"
    )

    blip = transformers.BlipTextConfig(**SMALL, vocab_size=120, encoder_hidden_size=32)
    randomised(transformers.BlipTextModel(blip, add_pooling_layer=False)).save_pretrained(
        tmp_path / "grounded"
    )
    word_tokenizer(TEXTS).save(tmp_path / "grounded")
    gpt2 = transformers.GPT2Config(
        vocab_size=len(byte_tokenizer([])), n_embd=32, n_layer=2, n_head=4
    )
    randomised(transformers.GPT2LMHeadModel(gpt2)).save_pretrained(tmp_path / "decoder")
    byte_tokenizer([]).save(tmp_path / "decoder")
    config = [
        "--config=pitvqa:demo",
        "--config.data.image_size=16",
        f"--config.model.vision_init={tower}",
    ]
    config += ["--config.adapters.lora_ranks=4,2", "--config.adapters.mora_ranks=6,4"]
    config += [f"--config.model.{part}_init={tmp_path / part}" for part in ("grounded", "decoder")]
    bundle = export("pitvqa", tmp_path / "bundle", *config)
    out = export("pitvqa", tmp_path / "out", "--model", bundle, "--format=transformers")
    # BLIP's word table is rebuilt for GPT-2's vocabulary.
    assert_returned(tmp_path / "grounded", out / "grounded", "word_embeddings")
    assert_returned(tmp_path / "decoder", out / "decoder", "lm_head")
    joined = tensors(bundle)
    for name, value in changed.items():
        if name.startswith("video/image/"):
            np.testing.assert_array_equal(joined[name.replace("video/image/", "vision/")], value)
    assert_same_logits(bundle, out)


def test_trained_vidlpro_in_pytorch(tiny_run, tmp_path):
    _, run = tiny_run("vidlpro")
    export("vidlpro", tmp_path, "--model", run, "--format=transformers")
    assert_same_embeddings(vidlpro_jax.load(run), tmp_path)
    saved = [
        x.size
        for path in tmp_path.rglob("*.safetensors")
        for x in safetensors.numpy.load_file(path).values()
    ]
    assert sorted(saved) == sorted(x.size for x in tensors(run / "model").values())
    assert "`video.time_0.gate`" in (tmp_path / "README.md").read_text()


def test_trained_pitvqa_in_pytorch(tiny_run, tmp_path):
    _, run = tiny_run("pitvqa")
    assert_same_logits(run, export("pitvqa", tmp_path, "--model", run, "--format=transformers"))


STABLEHLO_USER = """
import sys
import numpy as np

def call(folder, name, *inputs):
    weights = safetensors.numpy.load_file(f"{folder}/weights.safetensors")
    stored = bytearray(pathlib.Path(f"{folder}/{name}.stablehlo").read_bytes())
    return jax.jit(jax.export.deserialize(stored).call)(weights, *inputs)

given = np.load("given.npz")
found = {"video": run(weights, given["clips"])}
found["image"] = call("vidlpro", "embed_image", given["images"][:1])
found["text"] = call("vidlpro", "embed_text", given["tokens"], given["lengths"])
features = call("pitvqa", "encode_images", given["images"])
first, pictures, state = call("pitvqa", "prefill", features, given["prompts"])
second, state = call("pitvqa", "decode", pictures, state, given["following"])
np.savez("found.npz", logits=np.stack([first, second], 1), **found)
assert not [name for name in sys.modules if name.partition(".")[0].endswith(("_jax", "flax"))]
"""


def test_stablehlo_runs_without_this_project(tiny_run, tmp_path):
    from vidlpro_jax.modeling.captions import encode_captions

    for name in LOAD:
        export(name, tmp_path / name, "--model", tiny_run(name)[1], "--format=stablehlo")
    model, clips = vidlpro_jax.load(tiny_run("vidlpro")[1]), np.stack([IMAGES, IMAGES[::-1]], 1)
    ids = np.random.default_rng(0).integers(1, 200, size=(3, 5), dtype=np.int32)
    texts = encode_captions(read_bundle(tiny_run("vidlpro")[1], "vidlpro").tokenizer, TEXTS[:1], 12)
    prompts = np.pad(ids[:, :4], ((0, 0), (124, 0)), constant_values=-1)
    np.savez(
        tmp_path / "given.npz",
        clips=clips,
        images=IMAGES,
        prompts=prompts,
        following=ids[:, 4],
        **texts,
    )
    subprocess.run(
        [sys.executable, "-c", example(tmp_path / "vidlpro") + STABLEHLO_USER],
        cwd=tmp_path,
        check=True,
    )
    expected = {
        "video": model.embed_videos(clips),
        "image": model.embed_videos(IMAGES[0]),
        "text": model.embed_texts(TEXTS[:1]),
        "logits": our_logits(tiny_run("pitvqa")[1], ids, 4)[:, 3:],
    }
    found = np.load(tmp_path / "found.npz")
    errors = [relative_error(found[name], value) for name, value in expected.items()]
    print("relative errors", errors)
    assert max(errors) < 1e-4


def test_orbax(tiny_run, tmp_path):
    _, run = tiny_run("vidlpro")
    params = run_example(export("vidlpro", tmp_path, "--model", run, "--format=orbax"))["params"]
    assert {n: np.asarray(x).tobytes() for n, x in trees.flatten(params).items()} == runs.weights(
        run
    )


def test_a_bfloat16_bundle(tiny_run, tmp_path):
    _, run = tiny_run("vidlpro")
    export("vidlpro", tmp_path, "--model", run, "--dtype=bfloat16")
    assert {x.dtype.name for x in tensors(tmp_path).values()} == {"bfloat16"}
    half, whole = (vidlpro_jax.load(source).embed_texts(TEXTS) for source in (tmp_path, run))
    assert 0 < relative_error(half, whole) < 0.03


def test_a_bundle_by_hub_name(tiny_run, tmp_path, monkeypatch):
    import huggingface_hub

    _, run = tiny_run("vidlpro")
    repository = tmp_path / "models--lab--model"
    shutil.copytree(run / "model", repository / "snapshots" / ("0" * 40))
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text("0" * 40)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert vidlpro_jax.load("lab/model").fingerprint == vidlpro_jax.load(run).fingerprint


def test_adapters_hold_what_trained_and_need_their_base(tiny_run, tmp_path):
    _, run = tiny_run("pitvqa")
    adapters = export("pitvqa", tmp_path / "adapters", "--model", run, "--format=adapters")
    frozen = tensors(run / "model").keys() - tensors(adapters).keys()
    assert frozen == {
        n for n in tensors(run / "model") if n.startswith("decoder/") and "/adapter/" not in n
    }

    base = export("pitvqa", tmp_path / "base", "--model", run)
    untrained = {name: x * (name in frozen) for name, x in tensors(base).items()}
    safetensors.numpy.save_file(untrained, base / "model.safetensors")
    export("pitvqa", tmp_path / "whole" / "model", "--model", adapters, "--base", base)
    assert runs.weights(tmp_path / "whole") == runs.weights(run)
    replies = [
        model.ask(IMAGES[0], "Where?")
        for model in (pitvqa_jax.load(adapters, base=base), pitvqa_jax.load(run))
    ]
    assert replies[0] == replies[1]

    with pytest.raises(UserError, match="Give its base"):
        pitvqa_jax.load(adapters)
    safetensors.numpy.save_file(
        untrained | {"decoder/words": -untrained["decoder/words"]}, base / "model.safetensors"
    )
    with pytest.raises(UserError, match="other frozen weights"):
        pitvqa_jax.load(adapters, base=base)


@pytest.mark.parametrize(("name", "other"), [("vidlpro", "pitvqa"), ("pitvqa", "vidlpro")])
def test_unusable_bundles_are_refused(name, other, tiny_run, tmp_path):
    export(name, tmp_path, "--model", tiny_run(name)[1])
    with pytest.raises(UserError, match=f"is a {name} model"):
        LOAD[other](tmp_path)
    os.truncate(tmp_path / "model.safetensors", (tmp_path / "model.safetensors").stat().st_size - 4)
    with pytest.raises(UserError, match="cut short"):
        LOAD[name](tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"format_version": 99}))
    with pytest.raises(UserError, match="format version 99.*Upgrade"):
        LOAD[name](tmp_path)


def test_an_interrupted_export_leaves_nothing(tiny_run, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    flags = [
        "export",
        f"--model={tiny_run('vidlpro')[1]}",
        "--format=transformers",
        f"--out={tmp_path / 'out'}",
    ]
    monkeypatch.setattr("surgical_jax.export.stock.write_extras", interrupt)
    assert cli.main("vidlpro", "vidlpro_jax.commands", flags) == 130
    assert not list(tmp_path.iterdir())
