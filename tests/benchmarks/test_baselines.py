"""The comparison means something only if both sides compute the same thing."""

import functools
import json
import subprocess
import sys

import jax
import numpy as np
import pytest
import torch

from benchmarks import ours
from benchmarks.__main__ import describe, summarise
from benchmarks.baselines import torch_pitvqa, torch_vidlpro
from benchmarks.baselines.torch_running import pixel_values, tokens_on_device
from benchmarks.workload import WORKLOADS
from pitvqa_jax.inference import fixed_shapes
from pitvqa_jax.modeling import model as pitvqa
from pitvqa_jax.weights.convert import gpt2_links, grounded_links
from surgical_jax.export.stock import write_image_tower
from surgical_jax.weights import trees
from surgical_jax.weights.mapping import to_pytorch, within
from tests.support import bare_host
from tests.support.checkpoints import relative_error
from tests.support.runs import ROOT
from vidlpro_jax.modeling import model as vidlpro
from vidlpro_jax.weights.convert import IMAGE_PREFIX, bert_links

WORK = WORKLOADS["tiny"]


def random_params(shapes):
    draw = np.random.default_rng(0).normal
    return {n: np.float32(draw(n.endswith("scale"), 0.3, x.shape)) for n, x in shapes.items()}


def load(module, tensors):
    tensors = {name: torch.tensor(value) for name, value in tensors.items()}
    assert not module.load_state_dict(tensors, strict=False).unexpected_keys


def load_layer(module, flat, *names):
    """A linear layer, several joined into one, or a norm."""
    weights = [flat.get(f"{n}/scale", np.transpose(flat.get(f"{n}/kernel"))) for n in names]
    biases = [flat[f"{name}/bias"] for name in names]
    load(module, {"weight": np.concatenate(weights), "bias": np.concatenate(biases)})


def load_tower(module, config, flat, prefix, folder):
    write_image_tower(folder, config, dict(flat), prefix)
    load(module, type(module).from_pretrained(folder, add_pooling_layer=False).state_dict())


def test_vidlpros_baseline_is_our_model(tmp_path):
    config = ours.vidlpro_config(WORK)
    flat, theirs = random_params(vidlpro.param_shapes(config)), torch_vidlpro.Pretraining(WORK)
    video = theirs.video
    load_tower(video.image, config.vision, flat, IMAGE_PREFIX, tmp_path)
    load(video, {"frame_embedding": flat["video/frame_embedding"][:, None]})
    load(theirs.text, to_pytorch(flat, bert_links(config.text, "bert.")))
    layers = {video.norm: "video/image/norm", video.projection: "heads/video_projection"}
    layers[theirs.match] = "heads/match"
    for index, block in enumerate(video.time):
        name = f"video/time_{index}"
        load(block, {"gate": flat[f"{name}/gate"]})
        load_layer(block.qkv, flat, *(f"{name}/attention/{x}" for x in ("query", "key", "value")))
        layers |= {block.norm: f"{name}/norm", block.out: f"{name}/attention/out"}
    (cross,), name = theirs.cross, "text/layer_1/cross_attention"
    layers |= {getattr(cross.self, x): f"{name}/{x}" for x in ("query", "key", "value")}
    layers |= {cross.output.dense: f"{name}/out", cross.output.LayerNorm: f"{name}_norm"}
    for module, name in layers.items():
        load_layer(module, flat, name)

    clips, tokens = WORK.pixels(WORK.clips, WORK.frames), WORK.captions()
    with torch.no_grad():
        theirs.eval()
        seen, embedding = video(pixel_values(clips))
        fused = theirs.fuse(theirs.read(tokens_on_device(tokens), None), None, seen)
        found = embedding, theirs.match(fused[:, 0])[:, 0], theirs.text.cls(fused)
    run = functools.partial(vidlpro.VidLPRO(config).apply, {"params": trees.nest(flat)})
    lengths = np.full(WORK.clips, WORK.caption_tokens)
    expected = jax.jit(lambda: (run(clips, method="embed_video"), *run(clips, tokens, lengths)))()
    assert max(map(relative_error, (x.numpy() for x in found), expected)) < 1e-4


def test_both_of_pitvqas_baselines_are_our_model(tmp_path):
    config = ours.pitvqa_config(WORK)
    flat, theirs = random_params(pitvqa.param_shapes(config)), torch_pitvqa.PitVqa(WORK).eval()
    load_tower(theirs.vision, config.vision, flat, "vision/", tmp_path)
    load(
        theirs.grounded, to_pytorch(flat, within("grounded/", "", grounded_links(config.grounded)))
    )
    decoder = to_pytorch(flat, within("decoder/", "", gpt2_links(config.decoder)))
    load(
        theirs.decoder.transformer,
        {n.replace("c_attn", "c_attn.base"): x for n, x in decoder.items()},
    )
    for index, block in enumerate(theirs.decoder.transformer.h):
        adapter = trees.nest(flat)["decoder"][f"layer_{index}"]["attention"]["adapter"]
        weights = {"a": adapter["lora_a"].T, "b": adapter["lora_b"].T, "matrix": adapter["mora"]}
        load(block.attn.c_attn, {f"{name}.weight": value for name, value in weights.items()})

    prompts = WORK.pairs()[0, :, : WORK.prompt_tokens]
    merged, params = pitvqa.merge_adapters(config, trees.nest(flat))
    model = pitvqa.PitVqa(merged)
    features = fixed_shapes.encode(model, params, [WORK.pixels()])
    tokens, entropies, *_ = zip(
        *fixed_shapes.answer_frames(model, params, features, [prompts.tolist()], 3, -2),
        strict=True,
    )
    with torch.no_grad():
        batch = pixel_values(WORK.pixels(WORK.pictures)), tokens_on_device(WORK.pairs())
        assert theirs(*batch, True).item() == pytest.approx(theirs(*batch, False).item(), rel=1e-5)
        asked = pixel_values(WORK.pixels(1)), tokens_on_device(prompts)
        by_recipe = theirs.answer_by_recipe(*asked)
        theirs.merge_adapters()
        for found, entropy in (by_recipe, theirs.answer_with_savings(*asked)):
            np.testing.assert_array_equal(found, tokens)
            np.testing.assert_allclose(entropy.mean(1), entropies, rtol=1e-4)


def test_a_speed_up_is_over_the_faster_baseline_and_a_failed_row_gives_none():
    def row(rate):
        other = {"spread": 0.1, "peak_memory": 1e9, "compile_seconds": None}
        return {"per_second": rate, "flops_per_second": 10 * rate, **other}

    rates = {"pytorch": 1, "pytorch_compiled": 2, "pytorch_savings": 4, "ours": 6}
    summary = summarise(
        {
            "matrix_product": {"pytorch": row(12), "ours": row(10)},
            "pitvqa_train": {name: row(rate) for name, rate in rates.items()},
            "vidlpro_train": {"pytorch": {"error": "exit code 1"}, "ours": row(1)},
        }
    )
    assert summary["speedup"] == {"pitvqa_train": 3}
    assert summary["rows"]["pitvqa_train"]["ours"]["share_of_peak"] == 0.5
    assert "pitvqa_train: 3.00x" in describe(summary)


@pytest.mark.integration
@pytest.mark.parametrize(
    "keys",
    [
        ["vidlpro_embed"],
        pytest.param(["vidlpro_train", "pitvqa_train", "pitvqa_answer"], marks=pytest.mark.full),
    ],
)
def test_the_command_runs_on_a_bare_accelerator_host(keys, tmp_path):
    command = [sys.executable, "-m", "benchmarks", "--size=tiny", "--json", "--only", *keys]
    environment = bare_host.environment(tmp_path)
    found = json.loads(subprocess.check_output(command, cwd=ROOT, env=environment))
    assert list(found["speedup"]) == keys
    for key in keys:
        ours_, theirs = (found["rows"][key][name] for name in ("ours", "pytorch"))
        assert found["speedup"][key] == ours_["per_second"] / theirs["per_second"]
        assert 0 < ours_["flops"] <= theirs["flops"]
        assert ours_["units"] == theirs["units"]
