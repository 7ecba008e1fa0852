"""The paper's architecture, with random weights, through each whole-model format."""

import dataclasses

import numpy as np
import pytest

import vidlpro_jax
from benchmarks.usage import usage
from surgical_jax.storage.files import read_json
from surgical_jax.weights import trees
from surgical_jax.weights.bundle import write_bundle
from tests.support.standalone import run_alone
from tests.support.tiny_vidlpro import TEXTS, random_bundle, random_clips, tower
from vidlpro_jax.modeling.model import ModelConfig, param_shapes

pytestmark = pytest.mark.full
CODE = {
    "torch": "import torch\nfrom vidlpro import VidLPRO\ntorch.set_grad_enabled(False)\n"
    "model = VidLPRO.load()\nclips = model.prepare_clips(clips)\n"
    "more = [model.match(clips[:1], texts)]\n",
    "onnx": "from vidlpro_onnx import VidLPRO\nmodel, more = VidLPRO(), []\n",
}


def write_paper_sized(folder):
    tiny, config, rng = random_bundle(tower("vit")), ModelConfig(), np.random.default_rng(0)
    flat = {}
    for name, like in param_shapes(config).items():
        spread = like.shape[0] ** -0.5 if name.endswith("kernel") else 0.1
        noise = spread * rng.standard_normal(like.shape, np.float32)
        flat[name] = np.asarray(name.endswith("scale") + noise, np.float32)
    flat["heads/temperature"] = np.array(config.temperature, np.float32)
    preprocessing = tiny.config["preprocessing"] | {"short_side": 256, "image_size": 224}
    settings = tiny.config | {"model": dataclasses.asdict(config), "preprocessing": preprocessing}
    write_bundle(folder, dataclasses.replace(tiny, config=settings, params=trees.nest(flat)))


@pytest.fixture(scope="module")
def paper(tmp_path_factory):
    """The bundle's folder, and what this project makes of a clip, its reverse and some texts."""
    folder = tmp_path_factory.mktemp("bundle", numbered=False)
    write_paper_sized(folder)
    (clip,) = random_clips(1, 4, 480, 856)
    clips, model = np.stack([clip, clip[::-1]]), vidlpro_jax.load(folder)
    expected = model.embed_videos(clips), model.embed_texts(TEXTS), model.match(clip, TEXTS)
    return folder, clips, expected


@pytest.mark.parametrize("name", CODE)
def test_it_fits_in_12_gb_and_gives_our_results(name, paper, tmp_path):
    (bundle, clips, expected), exported = paper, paper[0].with_name(name)
    cost = usage("vidlpro", "export", f"--model={bundle}", f"--format={name}", f"--out={exported}")
    np.save(tmp_path / "clips.npy", clips)
    code = f"import numpy as np\nclips, texts = np.load('{tmp_path}/clips.npy'), {TEXTS!r}\n"
    code += CODE[name] + "found = model.embed_videos(clips), model.embed_texts(texts), *more\n"
    run_alone(exported, code + f"np.savez('{tmp_path}/found.npz', *found)")
    found = list(np.load(tmp_path / "found.npz").values())
    errors = [np.abs(x - y).max() for x, y in zip(found, expected, strict=False)]
    reversal = np.abs(found[0][0] - found[0][1]).max()
    print(name, cost, "largest differences", errors, "reversing changes", reversal)
    assert cost.peak_bytes < 12e9 and max(errors) < 1e-4 < reversal
    if name == "torch":
        print("back", usage("vidlpro", "export", f"--model={exported}", f"--out={tmp_path}/back"))
        assert read_json(tmp_path / "back" / "config.json") == read_json(bundle / "config.json")
