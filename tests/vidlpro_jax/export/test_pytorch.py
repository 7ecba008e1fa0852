"""The `torch` format against the Flax model, and the way back."""

import json
import re

import jax
import numpy as np
import pytest
import safetensors
import torch
from PIL import Image

import vidlpro_jax
from surgical_jax.errors import UserError
from surgical_jax.export.onnx_graphs import as_tensors
from surgical_jax.export.pytorch import from_state_dict
from surgical_jax.nn.mlp import ACTIVATIONS
from surgical_jax.operations import hashed_names
from surgical_jax.weights import trees
from surgical_jax.weights.bundle import write_bundle
from surgical_jax.weights.provenance import find_leaks, read_provenance
from surgical_jax.weights.towers.families import FAMILIES
from tests.support.runs import ROOT
from tests.support.standalone import as_script, import_file, run_alone
from tests.support.tiny_vidlpro import TEXTS, export, random_bundle, random_clips, tower
from vidlpro_jax.export.shipped import torch_model
from vidlpro_jax.inference.model import read_model_config, read_vidlpro
from vidlpro_jax.modeling import objective
from vidlpro_jax.modeling.captions import encode_captions
from vidlpro_jax.modeling.masking import MaskingConfig
from vidlpro_jax.modeling.model import VidLPRO
from vidlpro_jax.weights.description import read_description

RELEASED = ROOT / "tests" / "fixtures" / "v1" / "vidlpro-run" / "model"
PAPER = tower("beit", layer_position_bias=True)
ARCHITECTURES = {
    "vit": (tower("vit"), {"pooling": "mean", "frames": 1}),
    "timm": (tower("vit", mean_pooling=True, norm_epsilon=1e-6), {"pooling": "mean"}),
    "beit": (tower("beit", shared_position_bias=True, layer_position_bias=True), {}),
    "dinov2": (tower("dinov2", gated_mlp=True), {"first_time_layer": 1, "time_focus": 5.0}),
    "dinov2_with_registers": (
        tower("dinov2_with_registers"),
        {"pooling": "mean", "frame_embedding_layer": 1},
    ),
    "siglip_vision_model": (tower("siglip_vision_model"), {}),
}


def in_torch(bundle):
    tensors = as_tensors(trees.flatten(bundle.params))
    return torch_model.VidLPRO.from_parts(bundle.config, bundle.tokenizer.definition, tensors)


def files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """A bundle, and its export."""
    bundle = tmp_path_factory.mktemp("bundle")
    write_bundle(bundle, random_bundle(PAPER))
    exported = tmp_path_factory.mktemp("torch")
    assert export(bundle, exported, "--format=torch") == 0
    return bundle, exported


def load(folder):
    return import_file(folder / "vidlpro.py").VidLPRO.load()


def test_every_family_and_activation_is_covered():
    assert ARCHITECTURES.keys() >= FAMILIES.keys()
    assert torch_model.ACTIVATIONS.keys() == ACTIVATIONS.keys()
    x = np.linspace(-4, 4, 9, dtype="f")
    ours = jax.jit(lambda x: {name: function(x) for name, function in ACTIVATIONS.items()})(x)
    for name, function in torch_model.ACTIVATIONS.items():
        np.testing.assert_allclose(function(torch.tensor(x)), ours[name], atol=1e-6)


@pytest.mark.integration
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_each_family_gives_our_tokens_and_vectors(name):
    vision, options = ARCHITECTURES[name]
    bundle, clips = random_bundle(vision, **options), random_clips(2, 3)
    network = VidLPRO(read_model_config(bundle))
    ours = jax.jit(lambda p: network.apply({"params": p}, clips, method="encode_video"))
    with torch.no_grad():
        found = in_torch(bundle).encode_video(torch.tensor(clips))
    for theirs, expected in zip(found, ours(bundle.params), strict=True):
        np.testing.assert_allclose(theirs, expected, atol=2e-5)


@pytest.mark.integration
def test_losses_and_gradients_are_ours():
    """With two captions, each clip's negative is the other's, and nothing is left to chance."""
    bundle, clips = random_bundle(PAPER), random_clips(2, 3)
    network = VidLPRO(read_model_config(bundle))
    batch = encode_captions(bundle.tokenizer, TEXTS[:2], 12)
    batch = jax.device_put(batch | {"clips": clips, "example": np.arange(2)})
    settings = objective.Pretraining(MaskingConfig(), mlm_weight=0.0)

    def loss(params):
        terms = objective.forward(network, settings, params, batch, jax.random.key(0), False).terms
        texts = batch["tokens"], batch["lengths"]
        words = network.apply({"params": params}, clips, *texts)[1][:, :4]
        return terms["vtc"].mean() + terms["vtm"].mean() + (words**2).mean()

    expected, gradients = jax.jit(jax.value_and_grad(loss))(bundle.params)
    model, clips = in_torch(bundle).requires_grad_(), torch.tensor(clips)
    tokens, lengths = model.tokenize(TEXTS[:2])
    fused = model.text.fuse(model.text(tokens, lengths), lengths, model.encode_video(clips)[0])
    words = model.text.word_logits(fused[:, :4])
    total = sum(model(clips, TEXTS[:2]).values()) + (words**2).mean()
    total.backward()
    assert total.item() == pytest.approx(float(expected), rel=1e-5)
    found = from_state_dict(
        {name: x.grad.numpy() for name, x in model.named_parameters() if x.grad is not None}
    )
    gradients = {k: x for k, x in trees.flatten(gradients).items() if "pool_norm" not in k}
    assert found.keys() == gradients.keys()
    for name, ours in gradients.items():
        assert np.abs(found[name] - ours).max() < 1e-4 * np.abs(ours).max() + 1e-6, name
    assert np.abs(found["video/time_0/gate"]).max() > 1e-3


@pytest.mark.integration
def test_alone_it_embeds_matches_and_fine_tunes_as_its_readme_says(folders, tmp_path):
    bundle, exported = folders
    ours, clips = vidlpro_jax.load(bundle), {n: random_clips(2, n, 48, 64) for n in (1, 4, 7)}
    clips["reversed"] = clips[4][:, ::-1]
    np.savez(tmp_path / "clips.npz", *clips.values())
    pictures = [tmp_path / f"{n}.png" for n in range(4)]
    for path, frame in zip(pictures, clips[4][0], strict=True):
        Image.fromarray(frame).save(path)
    (tuning,) = re.findall(r"```python\n(.*?)```", (exported / "README.md").read_text(), re.DOTALL)
    code = tuning.replace("FOLDER", str(exported)) + (
        f"import numpy as np\ntexts = {TEXTS!r}\n"
        "tuned, model = model.eval(), VidLPRO.load()\ntorch.set_grad_enabled(False)\n"
        "clips = [model.prepare_clips(x) for x in np.load('clips.npz').values()]\n"
        "np.savez('found.npz', *map(model.embed_videos, clips), model.embed_texts(texts), "
        "model.match(clips[1], texts), tuned.embed_videos(clips[1]))\n"
    )
    printed = run_alone(
        tmp_path, code + as_script(exported / "example.py", *pictures, "--texts", *TEXTS)
    )

    *videos, texts, matches, tuned = np.load(tmp_path / "found.npz").values()
    for found, given in zip(videos, clips.values(), strict=True):
        np.testing.assert_allclose(found, ours.embed_videos(given), atol=1e-5)
    assert np.abs(videos[3] - videos[1]).max() > 1e-3
    np.testing.assert_allclose(texts, ours.embed_texts(TEXTS), atol=1e-5)
    np.testing.assert_allclose(matches, ours.match(clips[4], TEXTS), atol=1e-5)
    table = np.array([line.split("\t")[:2] for line in printed.splitlines()[1:]], float)
    np.testing.assert_allclose(table.T, [texts @ videos[1][0], matches[0]], atol=1e-5)
    back = vidlpro_jax.load(tmp_path / "tuned").embed_videos(clips[4])
    np.testing.assert_allclose(back, tuned, atol=1e-5)
    assert np.abs(tuned - videos[1]).max() > 1e-4


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_bundle_to_torch_to_bundle_is_bit_for_bit(folders, tmp_path, dtype):
    for name in ("bundle", "torch"):
        assert export(folders[0], tmp_path / name, f"--format={name}", f"--dtype={dtype}") == 0
    load(tmp_path / "torch").save(tmp_path / "saved", trained_on=["nothing was learnt"])
    for name in ("torch", "saved"):
        assert export(tmp_path / name, tmp_path / f"from-{name}", f"--dtype={dtype}") == 0
        assert files(tmp_path / f"from-{name}") == files(tmp_path / "bundle")


def test_a_released_bundle_makes_the_same_trip(tmp_path):
    assert export(RELEASED, tmp_path / "torch", "--format=torch") == 0
    load(tmp_path / "torch").save(tmp_path / "saved")
    assert export(tmp_path / "saved", tmp_path / "back") == 0
    back, released = files(tmp_path / "back"), files(RELEASED)
    # Only the header's padding may differ: each tensor has the same type, shape and bytes.
    tensors = [dict(safetensors.deserialize(x["model.safetensors"])) for x in (back, released)]
    assert tensors[0] == tensors[1]
    assert back["tokenizer.json"] == released["tokenizer.json"]
    card = (RELEASED / "README.md").read_text().replace("json names the", "json has hashes of the")
    assert back["README.md"].decode() == card
    assert read_description(tmp_path / "back") == read_description(RELEASED)


def test_a_fine_tuned_model_claims_nothing_of_its_old_weights(folders, tmp_path, caplog):
    before, model = read_vidlpro(folders[0]), load(folders[1])
    model.heads.match.bias.data += 1
    model.save(tmp_path / "unnamed")
    assert "were not named" in read_vidlpro(tmp_path / "unnamed").card
    unnamed = read_provenance(read_vidlpro(tmp_path / "unnamed").config["training"])
    assert "were not named" in find_leaks(unnamed, ["video09"]).warnings[0]
    assert "which operations it was fine-tuned on" in caplog.text
    model.save(tmp_path / "first", trained_on="video07")
    load(tmp_path / "first").save(tmp_path / "second", trained_on=["video09"])
    assert files(tmp_path / "second")["MODEL_CARD.md"].count(b"no longer hold") == 1

    assert export(tmp_path / "second", tmp_path / "back") == 0
    after = read_vidlpro(tmp_path / "back")
    assert after.params["heads"]["match"]["bias"] == before.params["heads"]["match"]["bias"] + 1
    assert after.config["fingerprint"] == trees.fingerprint(after.params)
    assert after.config["fingerprint"] != before.config["fingerprint"]
    training = after.config["training"]
    assert training["operations"] == list(hashed_names(["video01", "video07", "video09"]))
    assert "video0" not in (tmp_path / "second" / "config.json").read_text()
    assert (training["preset"], training["data_fingerprint"]) == ("", "")
    assert "0.987" not in after.card and "a-tower" in after.card
    assert before.config["fingerprint"] in after.card
    with pytest.raises(UserError, match="Make it a bundle first: vidlpro export --model"):
        read_description(tmp_path / "second")


def test_a_head_that_did_not_learn_is_refused_until_it_is_fine_tuned(tmp_path):
    bundle, clips = random_bundle(PAPER), torch.tensor(random_clips(1, 2))
    bundle.config["matching"] = {"accuracy": 0.5, "pairs": 100, "learnt": False}
    write_bundle(tmp_path, bundle)
    assert export(tmp_path, tmp_path / "torch", "--format=torch") == 0
    model = load(tmp_path / "torch")
    with pytest.raises(ValueError, match="has not learnt"):
        model.match(clips, "the hook")
    model.heads.match.bias.data += 1
    model.save(tmp_path / "tuned", trained_on="video07")
    assert load(tmp_path / "tuned").match(clips, "the hook").shape == (1, 1)
    assert not vidlpro_jax.load(tmp_path / "tuned").why_it_cannot_match


def test_saving_replaces_nothing_unasked(folders, tmp_path):
    model = load(folders[1])
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(FileExistsError, match="overwrite=True"):
        model.save(tmp_path)
    model.save(tmp_path, overwrite=True)
    assert files(tmp_path).keys() == {"notes.txt", *files(folders[1])}


def test_a_broken_save_is_refused(folders, tmp_path):
    model = load(folders[1])
    model.probe = torch.nn.Linear(8, 7)
    model.save(tmp_path / "extended")
    with pytest.raises(UserError, match="2 tensors differ, such as probe/bias"):
        read_vidlpro(tmp_path / "extended")
    config = tmp_path / "extended" / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"fine_tuned_on": "video01"}))
    with pytest.raises(UserError, match="must be a list of names"):
        read_vidlpro(tmp_path / "extended")
    model.heads.match.bias.data /= 0
    model.save(tmp_path / "diverged")
    with pytest.raises(UserError, match="NaN or infinite weights, such as heads/match/bias"):
        read_vidlpro(tmp_path / "diverged")


def test_the_module_refuses_what_it_would_misread(folders):
    model = load(folders[1])
    with pytest.raises(ValueError, match="Use prepare_clips"):
        model.embed_videos(torch.rand(1, 2, 24, 24, 3))
    with pytest.raises(ValueError, match="uint8 RGB"):
        model.prepare_clips(np.zeros((1, 2, 3, 24, 24), np.uint8))
    with pytest.raises(ValueError, match="22 tokens, and the model takes 20"):
        model.embed_texts("hook " * 20)


def test_identical_captions_are_not_negatives_and_dropout_is_for_training(folders):
    model, clips = load(folders[1]), torch.tensor(random_clips(2, 2))
    losses = model(clips, ["the hook"] * 2)
    assert losses["contrastive"] == 0
    expected = -model.match(clips, "the hook").log().mean()
    assert losses["matching"].item() == pytest.approx(expected.item(), rel=1e-5)
    torch.manual_seed(0)
    assert model.train()(clips, ["the hook"] * 2)["matching"] != losses["matching"]
