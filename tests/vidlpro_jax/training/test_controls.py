"""What a run shows of its matching head and its use of time, and what its bundle then allows."""

import itertools
import json
import shutil

import numpy as np
import pytest
import scipy.stats

import vidlpro_jax
from input_pipeline.clips.records import ClipRecords
from input_pipeline.prepare.clips import prepare_clips
from surgical_jax.errors import UserError
from tests.support import runs
from vidlpro_jax.commands import main
from vidlpro_jax.training.validation import judge_matching, shuffled

RELEASED = runs.ROOT / "tests" / "fixtures" / "v1" / "vidlpro-run" / "model"
CLIP = np.zeros((2, 16, 16, 3), np.uint8)


@pytest.mark.parametrize("pairs", [1, 6, 7, 20, 200, 5000])
def test_a_head_has_learnt_if_it_is_often_right_and_no_coin_would_be(pairs):
    for right in np.unique(np.linspace(0, pairs, 21).astype(int)).tolist():
        by_a_coin = scipy.stats.binomtest(right, pairs, alternative="greater").pvalue
        learnt = bool(right / pairs >= 0.65 and by_a_coin < 0.01)
        expected = {"accuracy": right / pairs, "pairs": pairs, "learnt": learnt}
        assert judge_matching(right, pairs) == expected
    assert judge_matching(0, 0) == {"accuracy": None, "pairs": 0, "learnt": False}


@pytest.mark.parametrize("count", [2, 3])
def test_shuffling_gives_every_order_but_the_true_one(count):
    found = {tuple(shuffled(np.arange(count), seed)) for seed in range(60)}
    assert found == set(list(itertools.permutations(range(count)))[1:])


def test_the_controls_are_what_the_bundle_gives_on_such_frames(tiny_run):
    records, workdir = tiny_run("vidlpro")
    model, results = vidlpro_jax.load(workdir), runs.results(workdir)
    clips, labels = list(ClipRecords(records, "validation")), results["labels"]
    middles = [[c.frames[len(c.frames) // 4], c.frames[len(c.frames) * 3 // 4]] for c in clips]
    shown = {
        "one_frame": [[clip.frames[len(clip.frames) // 2]] for clip in clips],
        "shuffled_frames": [frames[::-1] for frames in middles],
    }
    for name, videos in shown.items():
        confusion = np.zeros((len(labels),) * 2, int)
        for clip, guess in zip(clips, model.classify(videos, results["prompts"]), strict=True):
            confusion[labels.index(clip.label), labels.index(guess.label)] += 1
        assert results["controls"][name]["confusion"] == confusion.tolist()
    assert 0 < results["controls"]["another_clip"]["mlm"] != results["mlm"]
    assert "Shuffled frames" in (workdir / "report.html").read_text()


def test_a_head_that_did_not_learn_is_refused(tiny_run, tmp_path, capsys):
    records, workdir = tiny_run("vidlpro")
    assert not runs.results(workdir)["matching"]["learnt"]
    with pytest.raises(UserError, match=r"has learnt.*in \d+% of 1\d tries"):
        vidlpro_jax.load(workdir).match(CLIP, "the hook")
    words = ["evaluate", f"--model={workdir}", f"--data={records}", f"--out={tmp_path / 'out'}"]
    assert main([*words, "--rerank"]) == 2
    assert "--rerank needs a matching head that has learnt" in capsys.readouterr().err
    assert main(words) == 0


def test_with_nothing_held_out_the_head_is_judged_on_training_clips(tiny_run, tmp_path):
    rows = [row | {"split": "train"} for row in runs.manifest_rows(tiny_run("vidlpro")[0].parent)]
    prepare_clips(runs.write_manifest(tmp_path / "a.jsonl", rows), tmp_path / "in", short_side=16)
    assert runs.train_here("vidlpro", runs.flags("vidlpro", tmp_path / "in", tmp_path / "run")) == 0
    matching = runs.results(tmp_path / "run")["matching"]
    assert matching["split"] == "train" and matching["pairs"] >= 32
    assert "that it trained on" in (tmp_path / "run" / "report.html").read_text()


@pytest.mark.parametrize(("preset", "refused"), [("demo", False), ("laptop", True)])
def test_of_earlier_bundles_only_the_laptop_presets_are_refused(preset, refused, tmp_path):
    path = shutil.copytree(RELEASED, tmp_path / "model") / "config.json"
    config = json.loads(path.read_text())
    config["training"]["preset"] = preset
    path.write_text(json.dumps(config))
    assert bool(vidlpro_jax.load(path.parent).why_it_cannot_match) == refused
