"""Defaults that follow the data, and runs that began before a preset changed."""

import argparse

import jax
import numpy as np
import pytest
from PIL import Image

from input_pipeline.clips.examples import names_a_side
from input_pipeline.prepare.clips import prepare_clips
from surgical_jax.training.config import load_config
from surgical_jax.training.storage import run_record
from surgical_jax.training.storage.run_record import earlier_settings, with_settings
from surgical_jax.training.storage.workdir import Workdir
from surgical_jax.weights import trees
from tests.support import runs, towers
from tests.support.numbered_videos import write_video
from vidlpro_jax.commands._flags import choose_preset_for_stills
from vidlpro_jax.training.build import blueprint
from vidlpro_jax.training.task import PretrainingTask


def records_of(folder, texts, name="lit.png"):
    """A picture that is lit on its left, or a video, with each (caption, label)."""
    pixels = np.zeros((16, 16, 3), np.uint8)
    pixels[:, :8] = 255
    Image.fromarray(pixels).save(folder / "lit.png")
    write_video(folder / "a.mp4", 3, fps=1)
    rows = [{"video": name, "caption": text, "label": label} for text, label in texts]
    manifest = runs.write_manifest(folder / "clips.jsonl", rows)
    prepare_clips(manifest, folder / "records", validation_share=0)
    return str(folder / "records")


@pytest.mark.parametrize(
    "text",
    [
        "To the LEFT.",
        "right-hand",
        "moves leftwards",
        "LeftHandPull",
        "pull_right",
        "at 3 o'clock",
        "anticlockwise",
        "mit der linken Hand",
        "à droite",
        "mano izquierda",
        "слева",
        "左手で持つ",
    ],
)
def test_sides_are_noticed(text):
    assert names_a_side(text)
    assert not names_a_side("A bright cleft, held upright, is linked to the rectum.")


@pytest.mark.parametrize(
    ("last", "flip", "mirrored"),
    [
        (("the clipper", ""), {}, True),
        (("the left hand", ""), {}, False),
        (("the clipper", "pull_right"), {}, False),
        (("the left hand", ""), {"data.flip": True}, True),
        (("the clipper", ""), {"data.flip": False}, False),
    ],
)
def test_clips_are_mirrored_unless_a_caption_names_a_side(last, flip, mirrored, tmp_path):
    path = records_of(tmp_path, [("the hook", "")] * 3 + [last])
    settings = {key: value for key, value in runs.TINY["vidlpro"].items() if key != "data.flip"}
    config = load_config("vidlpro:demo", settings | flip | {"data.path": path, "data.workers": 0})
    batches = PretrainingTask(config, tmp_path).batches(0, np.arange(8))
    clips = np.concatenate([next(batches)["clips"] for _ in range(4)]).astype(int)
    batches.close()
    assert (clips[:, 0, 8, 0, 0] < clips[:, 0, 8, -1, 0]).any() == mirrored


@pytest.mark.parametrize(("name", "size"), [("lit.png", 224), ("a.mp4", 112)])
@pytest.mark.parametrize("file", ["vidlpro", runs.ROOT / "configs" / "vidlpro.py"])
def test_laptop_has_a_recipe_for_pictures_and_one_for_clips(file, name, size, tmp_path):
    flags = {"data.path": records_of(tmp_path, [("a", ""), ("b", "")], name), "train.steps": "7"}
    args = argparse.Namespace(config=f"{file}:laptop", overrides=flags)
    choose_preset_for_stills(args)
    config = load_config(args.config, flags)
    assert (config.preset, config.data.image_size, config.train.steps) == ("laptop", size, 7)


@pytest.mark.parametrize("preset", ["laptop", "laptop_stills"])
def test_a_run_of_the_released_laptop_preset_keeps_its_recipe(preset, tmp_path):
    released = load_config("vidlpro:laptop_stills", {"data.flip": True}).to_dict()
    del released["recipe_version"], released["optimizer"]["new_layer_rate_scale"]
    for key in ("vision_layers", "time_gate", "time_focus"):
        del released["model"][key]
    expected = load_config("vidlpro:laptop_stills", {"data.flip": True, "recipe_version": 1})
    workdir, stored = Workdir(tmp_path), released
    for _ in range(2):
        run_record.claim(workdir, stored, "records", 100)
        (tmp_path / "checkpoints" / "50").mkdir(parents=True, exist_ok=True)
        config = load_config(f"vidlpro:{preset}")
        stored = with_settings(config, earlier_settings(workdir, config.to_dict())).to_dict()
        run_record.check_recipe(workdir, stored)
        assert run_record.recipe_of(stored) == run_record.recipe_of(expected.to_dict())


def test_the_lower_layers_of_a_tower_and_open_gates(tmp_path):
    towers.dinov2().save_pretrained(tmp_path)
    settings = runs.TINY["vidlpro"] | {"model.vision_init": str(tmp_path), "data.image_size": 24}
    whole = blueprint(load_config("vidlpro:demo", settings), ["a"]).pretrained()
    changes = {"model.vision_layers": 1, "model.time_gate": 0.25}
    plan = blueprint(load_config("vidlpro:demo", settings | changes), ["a"])
    assert plan.pretrained().keys() == {name for name in whole if "layer_1" not in name}
    for name, read in plan.pretrained().items():
        np.testing.assert_array_equal(read(), whole[name]())
    start = trees.flatten(jax.jit(plan.objective.init)(jax.random.key(0)))
    assert (start["video/time_0/gate"] == 0.25).all() and "video/time_1/gate" not in start


@pytest.mark.full
def test_laptop_learns_gestures_from_their_motion(real_data, tmp_path):
    prepare_clips(real_data / "jigsaws-suturing" / "clips.csv", tmp_path / "records", workers=2)
    flags = [f"--config.data.path={tmp_path / 'records'}", f"--workdir={tmp_path / 'run'}"]
    with runs.launched(["--config=configs/vidlpro.py:laptop", *flags]) as (process,):
        assert process.wait() == 0
    results = runs.results(tmp_path / "run")
    assert results["accuracy"] >= 0.65 and results["matching"]["accuracy"] >= 0.8
    assert results["controls"]["shuffled_frames"]["accuracy"] <= results["accuracy"] - 0.05
    assert results["mlm"] < results["controls"]["another_clip"]["mlm"]
