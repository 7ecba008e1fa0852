"""SurgCLIP against its authors' package, and SigLIP and CLIP against transformers, from files."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

import vidlpro_jax
from surgical_jax.encoders.frames import Windows
from surgical_jax.errors import UserError
from surgical_jax.media.video import read_frames
from surgical_jax.weights.tokenizer import load_tokenizer, word_tokenizer
from tests.support import checkpoints, other_models, runs
from tests.support.checkpoints import relative_error
from tests.support.numbered_videos import numbered_frame, write_video
from tests.support.other_models import TEXTS
from vidlpro_jax.inference import other_models as loaded
from vidlpro_jax.inference.prompted import plan_windows
from vidlpro_jax.modeling.surgclip import nearest_rows
from vidlpro_jax.weights.description import read_description
from vidlpro_jax.weights.kinds import model_kind
from vidlpro_jax.weights.siglip import SiglipTokenizer
from vidlpro_jax.weights.surgclip import TOKENIZER, read_surgclip

pytestmark = pytest.mark.integration

AWKWARD_TEXTS = [" (Calot's)  triangle:\tleft/right <5 mm> ", "CAFÉ naïve 胆嚢", "a?!", "a - b"]


@pytest.fixture(scope="module")
def surgclip(tmp_path_factory):
    folder = tmp_path_factory.mktemp("surgclip")
    return folder / "model.pth", other_models.surgclip(folder)


@pytest.fixture(scope="module")
def siglip(tmp_path_factory):
    folder = tmp_path_factory.mktemp("siglip")
    return folder, *other_models.siglip(folder)


def noise(*shape):
    return np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)


def surgclip_error(ours, theirs, tokenizer, clips):
    size = (ours.preprocessing.image_size,) * 2
    squashed = [[Image.fromarray(x).resize(size, Image.BICUBIC) for x in clip] for clip in clips]
    pixels = torch.stack([checkpoints.pixel_values(np.array(clip)) for clip in squashed])
    rows = [torch.tensor([tokenizer.token_id("[CLS]"), *tokenizer.encode(x)]) for x in TEXTS]
    ids = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)
    text = transformers.BatchEncoding({"input_ids": ids, "attention_mask": (ids > 0).long()})
    with torch.no_grad():
        expected, _ = theirs(pixels, text)
    found = ours.embed_videos(clips) @ ours.embed_texts(TEXTS).T / ours.temperature
    return relative_error(found, expected)


@pytest.mark.parametrize("frames", [1, 5, 16])
def test_surgclip_matches_its_authors_package(surgclip, frames):
    path, theirs = surgclip
    ours, tokenizer = vidlpro_jax.load(path), load_tokenizer(path.parent)
    assert surgclip_error(ours, theirs, tokenizer, noise(2, frames, 300, 400)) < 1e-5


@pytest.mark.full
def test_surgclip_matches_at_full_size(tmp_path):
    theirs = other_models.surgclip(tmp_path, full_size=True)
    ours, tokenizer = vidlpro_jax.load(tmp_path / "model.pth"), load_tokenizer(TOKENIZER)
    errors = {n: surgclip_error(ours, theirs, tokenizer, noise(1, n, 270, 480)) for n in (1, 4, 16)}
    print(errors)
    assert max(errors.values()) < 1e-4


def test_time_embeddings_are_chosen_as_pytorch_does_for_every_frame_count():
    for frames in range(1, 257):
        expected = torch.nn.functional.interpolate(torch.arange(16.0)[None, None], frames)[0, 0]
        assert nearest_rows(16, frames).tolist() == expected.tolist()


def test_surgclip_s_windows_are_the_published_ones(surgclip):
    windows = plan_windows(vidlpro_jax.load(surgclip[0]))
    assert (windows.tick_ms, windows.length, windows.frames) == (1000, 16, 16)
    assert windows.ticks_before == 8


def test_a_training_checkpoint_of_surgclip_reads_alike(surgclip, tmp_path):
    state = {
        name.replace("text_encoder.", "text_encoder.bert."): tensor
        for name, tensor in surgclip[1].state_dict().items()
    }
    state |= {"itm_head.weight": torch.ones(2), "text_encoder.cls.predictions.bias": torch.ones(2)}
    nested = {"model": {f"module.{name}": tensor for name, tensor in state.items()}, "epoch": 3}
    torch.save(nested, tmp_path / "last.PT")
    assert model_kind(tmp_path / "last.PT") == "surgclip"
    np.testing.assert_equal(read_surgclip(tmp_path / "last.PT"), read_surgclip(surgclip[0]))


@pytest.mark.parametrize(
    ("name", "tensor", "message"),
    [
        ("vision_encoder.model.blocks.1.temporal_fc.bias", None, "missing: .*temporal_fc.bias"),
        ("vision_encoder.model.blocks.1.gate", torch.ones(1), "unexplained: .*gate"),
        ("text_proj.weight", torch.ones(3, 32), "misshapen: text_proj.weight"),
        ("vision_encoder.model.time_embed", None, "time_embed is missing"),
    ],
)
def test_surgclip_is_converted_strictly(surgclip, tmp_path, name, tensor, message):
    state = surgclip[1].state_dict() | {name: tensor}
    torch.save(
        {key: value for key, value in state.items() if value is not None}, tmp_path / "a.pth"
    )
    with pytest.raises(UserError, match=message):
        vidlpro_jax.load(tmp_path / "a.pth")


def test_surgclip_does_not_take_another_model_s_tokenizer(surgclip, tmp_path, monkeypatch):
    word_tokenizer(["other words"]).save(tmp_path)
    monkeypatch.setattr("vidlpro_jax.weights.surgclip.TOKENIZER", str(tmp_path / "no" / "hub"))
    with pytest.raises(UserError, match="Put the tokenizer.json"):
        vidlpro_jax.load(shutil.copy(surgclip[0], tmp_path))


def siglip_error(source, theirs, tokenizer, processor, pictures, texts):
    ours = vidlpro_jax.load(source)
    ids = tokenizer(texts, padding="max_length", return_tensors="pt")["input_ids"]
    with torch.no_grad():
        output = theirs(ids, processor(list(pictures), return_tensors="pt")["pixel_values"])
    found = ours.embed_videos(list(pictures)) @ ours.embed_texts(texts).T / ours.temperature
    return relative_error(found, output.logits_per_image - theirs.logit_bias.detach())


def test_siglip_matches_transformers(siglip):
    assert siglip_error(*siglip, noise(3, 300, 400), TEXTS + AWKWARD_TEXTS) < 1e-5
    with pytest.raises(UserError, match="knows no word"):  # transformers would embed nothing.
        siglip_error(*siglip, noise(1, 300, 400), ["?!"])


@pytest.mark.full
def test_the_real_siglip_matches_on_real_frames(real_data):
    name = "google/siglip-base-patch16-224"
    videos = sorted(set((real_data / "cholec80-clips").glob("*.mp4")))
    videos = [video for video in videos if video.stem != "no-stream"][:4]
    pictures = [frame for video in videos for frame in read_frames(video, [4000])]
    parts = transformers.SiglipModel, transformers.SiglipTokenizer
    parts += (transformers.SiglipImageProcessorPil,)
    theirs = [part.from_pretrained(name) for part in parts]
    error = siglip_error("siglip", *theirs, pictures, TEXTS + AWKWARD_TEXTS)
    print(error)
    assert error < 1e-4


@pytest.mark.parametrize("full_size", [False, pytest.param(True, marks=pytest.mark.full)])
def test_clip_matches_transformers(full_size, tmp_path):
    theirs, tokenizer, processor = other_models.clip(tmp_path, full_size=full_size)
    ours, texts = vidlpro_jax.load(tmp_path), TEXTS + AWKWARD_TEXTS
    pictures = [noise(300, 400), noise(401, 230), noise(20, 31)]
    with torch.no_grad():
        expected = theirs(
            **tokenizer(texts, padding=True, return_tensors="pt"),
            **processor(pictures, return_tensors="pt"),
        ).logits_per_image
    found = ours.embed_videos(pictures) @ ours.embed_texts(texts).T / ours.temperature
    print(relative_error(found, expected))
    assert relative_error(found, expected) < 1e-5


def test_clip_cuts_the_same_square_from_a_recording(tmp_path):
    other_models.clip(tmp_path)
    model, video = vidlpro_jax.load(tmp_path), write_video(tmp_path / "a.mp4", noise(1, 48, 96))
    timeline = model.phases(video, ["red", "blue"], cache=False)
    [alone] = model.classify(list(read_frames(video, [0])), ["red", "blue"])
    np.testing.assert_allclose(timeline.probabilities[0, 0], alone.probabilities["red"], 1e-5)


def test_a_siglip_with_only_a_tokenizer_json(tmp_path):
    tokenizer = word_tokenizer(["red hook"])
    tokenizer.save(tmp_path)
    names = {"eos_token": "[SEP]", "pad_token": "[MASK]"}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(names))
    found = SiglipTokenizer(tmp_path)
    assert found.encode("Red hook") == [tokenizer.token_id(x) for x in ("red", "hook", "[SEP]")]
    assert found.pad == tokenizer.token_id("[MASK]")


def test_siglip_encodes_a_frame_once_however_many_windows_hold_it(siglip, tmp_path, monkeypatch):
    model, encoded, embed_clips = vidlpro_jax.load(siglip[0]), [], loaded.embed_clips

    def counting(network, params, clips):
        return embed_clips(network, params, (encoded.append(clip) or clip for clip in clips))

    monkeypatch.setattr(loaded, "embed_clips", counting)
    video = write_video(tmp_path / "a.mp4", map(numbered_frame, range(12)), fps=1)
    timeline = model.phases(video, ["red", "blue"], window=5, step=1, frames=5, cache=False)
    assert len(encoded) == len(timeline.probabilities) == 12
    frames = list(read_frames(video, range(3000, 8000, 1000)))
    mean = model.embed_videos(frames).mean(axis=0)
    assert len(encoded) == 12
    np.testing.assert_allclose(model.embed_videos([frames])[0], mean / np.linalg.norm(mean), 1e-4)
    [middle] = model.classify([frames], ["red", "blue"])
    np.testing.assert_allclose(timeline.probabilities[5, 0], middle.probabilities["red"], 1e-5)
    assert plan_windows(model) == Windows(1000, 5, 5, 1)
    assert plan_windows(model, window=2) == Windows(1000, 2, 2, 1)


def test_what_they_cannot_do_is_explained(surgclip, siglip):
    for source in surgclip[0], siglip[0]:
        model = vidlpro_jax.load(source)
        with pytest.raises(UserError, match="only VidLPRO has"):
            model.match(noise(8, 8), "red")
        with pytest.raises(UserError, match=r"limit of (77|48) tokens"):
            model.embed_texts("red " * 77)
    for source in surgclip[0], siglip[0], "surgclip", "siglip":
        with pytest.raises(UserError, match="only a VidLPRO model can be .* train.init_from"):
            read_description(source)


COMMANDS = """
import json, sys
from vidlpro_jax.commands import main
print([main(words) for words in json.loads(sys.argv[1])], "torch" in sys.modules)
"""


def test_the_commands_take_them_and_need_no_torch(surgclip, siglip, tmp_path):
    write_video(tmp_path / "a.mp4", map(numbered_frame, range(20)), fps=1)
    (tmp_path / "prompts.csv").write_text("label,prompt\nred,red\nblue,green and blue")
    (tmp_path / "labels.csv").write_text("video,start,end,label\na.mp4,0,8,red\na.mp4,8,20,blue")
    first, second = f"--model={surgclip[0]}", f"--model={siglip[0]}"
    commands = [
        ["phases", "a.mp4", second, "--prompts=prompts.csv", "--out=timeline"],
        ["index", "a.mp4", first, "--out=library"],
        ["search", "library", "red"],
        ["prepare", "labels.csv", "--workers=1", "--out=records"],
        ["evaluate", first, second, "--data=records", "--clip_seconds=4", "--out=table"],
        ["evaluate", first, "--data=records", "--protocol=frames", "--stride=9", "--out=alone"],
        ["evaluate", second, "--data=records", "--clip_seconds=4", "--rerank", "--out=refused"],
    ]
    done = subprocess.run(
        [sys.executable, "-c", COMMANDS, json.dumps(commands)],
        cwd=tmp_path,
        env=os.environ | {"XDG_CACHE_HOME": str(tmp_path / "cache")},
        capture_output=True,
        text=True,
    )
    assert done.stdout.endswith("[0, 0, 0, 0, 0, 0, 2] False\n"), done.stderr
    assert "--rerank needs a matching head" in done.stderr
    compared = runs.results(tmp_path / "table")["models"]
    assert [(results["frames"], results["count"]) for results in compared] == [(16, 5), (1, 5)]
    assert runs.results(tmp_path / "alone")["clip_seconds"] == 16


def test_another_checkpoint_is_told_what_is_supported(tmp_path):
    tower = checkpoints.vit()
    tower.save_pretrained(tmp_path / "folder")
    torch.save(tower.state_dict(), tmp_path / "tower.pth")
    for source in tmp_path / "folder", tmp_path / "tower.pth", "dinov2-small":
        with pytest.raises(UserError, match="VidLPRO .* SurgCLIP .* SigLIP"):
            vidlpro_jax.load(source)
