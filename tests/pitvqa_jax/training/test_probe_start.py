"""The probe on planted features, and in whole runs."""

import dataclasses
import functools
import shutil
import types

import jax
import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from input_pipeline.questions.pairs import Pair
from pitvqa_jax.frames import Frames
from pitvqa_jax.modeling.model import PitVqa, attention_masks, init_params
from pitvqa_jax.modeling.text import encode_answer, encode_prompt, training_texts
from pitvqa_jax.training.probe_start import probe_start
from pitvqa_jax.weights.bundle import read_trained
from surgical_jax.training.config import load_config
from surgical_jax.training.sharding import Placement, make_mesh
from surgical_jax.weights import trees
from surgical_jax.weights.sources import open_tensors
from surgical_jax.weights.tokenizer import byte_tokenizer
from tests.support import runs
from tests.support.tiny_pitvqa import WIDTH, text_of, tiny_config

TOOLS, ORGANS, DEEDS = ("hook", "grasper"), ("liver", "fat"), ("idle", "cutting", "pulling")
FRAMES, GRID = 240, 4
initial_params = jax.jit(init_params, static_argnums=0)
PROBING = {"model.freeze_vision": True, "model.frozen_grounded_layers": 1, "probe.steps": 5}


def planted(seed):
    """Each tool is in one patch and the organ in another. Each patch faintly says where it is.

    A frame shows its operation, and each of the three operations has its own deed.
    """
    rng = np.random.default_rng(seed)
    features, frames = rng.normal(0, 0.4, (FRAMES, 1 + GRID**2, WIDTH)), []
    rows, columns = np.divmod(np.arange(GRID**2), GRID)
    features[:, 1:, 0], features[:, 1:, 1] = (rows - 1.5) / 10, (columns - 1.5) / 10
    for number, tokens in enumerate(features):
        patches, organ, operation = rng.permutation(GRID**2)[:3], rng.integers(2), number % 3
        tokens[1 + patches, [2, 3, 4 + organ]] += 5
        tokens[:, 6 + operation] += 1
        pairs = [
            Pair("Which organ?", f"The {ORGANS[organ]}."),
            Pair("What happens?", f"It is {DEEDS[operation]}."),
        ]
        for tool, patch in zip(TOOLS, patches, strict=False):
            place = ("top", "bottom")[rows[patch] // 2], ("left", "right")[columns[patch] // 2]
            pairs.append(Pair(f"Where is the {tool}?", "At the {} {}.".format(*place)))
        frames.append(types.SimpleNamespace(pairs=pairs, operation=str(operation)))
    return features.astype(np.float16), frames


@functools.partial(jax.jit, static_argnums=0)
def first_layer(config, params, features, text):
    def run(model):
        x = model.grounded.embeddings(text.tokens, text.positions)
        pictures = model.cross_attention_kv(features)[0]
        return model.grounded.layer[0](x, attention_masks(text)[0], pictures)[0]

    return PitVqa(config).apply({"params": params}, method=run)


def probed(features, frames, path, **changes):
    features.tofile(path)
    tokenizer = byte_tokenizer(training_texts(pair for frame in frames for pair in frame.pairs))
    config = tiny_config(len(tokenizer))
    config = dataclasses.replace(config, vision=dataclasses.replace(config.vision, patch_size=4))
    params = initial_params(config, jax.random.key(0))
    settings = load_config("pitvqa:laptop", changes)
    stored = Frames(frames, np.arange(FRAMES), config, path)
    placement = Placement(make_mesh(settings.mesh.to_dict()))
    start = probe_start(settings, stored, PitVqa(config), tokenizer, params, placement)
    return start, config, trees.nest(trees.flatten(params) | start.weights), tokenizer


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    return probed(*planted(0), tmp_path_factory.mktemp("probe") / "features")


@pytest.mark.integration
def test_one_operation_with_only_places_to_learn_is_probed_untested(tmp_path):
    features, frames = planted(0)
    frames = [types.SimpleNamespace(pairs=frame.pairs[2:], operation="only") for frame in frames]
    start, *_ = probed(features, frames, tmp_path / "features", **{"probe.steps": 5})
    assert [(row["held_out"], row["used"]) for row in start.questions] == [(None, True)] * 2
    assert len(start.weights) == 8 and all(np.isfinite(x).all() for x in start.weights.values())


@pytest.mark.integration
def test_a_probe_that_helps_with_nothing_sets_no_weights(tmp_path):
    features, frames = planted(0)
    for frame in frames:
        frame.pairs = frame.pairs[1:2]
    start, *_ = probed(features, frames, tmp_path / "features", **{"probe.steps": 5})
    assert not start.weights and len(start.pair_weights) == 3
    assert start.guessed == ("What happens?",)
    changes = {"probe.steps": 5, "probe.rarer_answer_weight": 0.5}
    start, *_ = probed(features, frames, tmp_path / "features", **changes)
    assert list(start.pair_weights.values()) == pytest.approx([2, 0.5, 0.5]) and not start.guessed


@pytest.mark.integration
def test_the_probe_is_used_only_where_it_helps_on_other_operations(started):
    start, *_ = started
    scores = {row["question"]: row for row in start.questions}
    assert scores.pop("What happens?") == {
        "question": "What happens?",
        "count": FRAMES,
        "commonest_answer": pytest.approx(1 / 3),
        "held_out": pytest.approx(0, abs=0.02),
        "used": False,
    }
    assert len(scores) == 3 and all(x["used"] and x["held_out"] > 0.9 for x in scores.values())
    assert list(start.pair_weights) == [("what happens?", f"it is {deed}") for deed in DEEDS]
    assert list(start.pair_weights.values()) == pytest.approx([3, 0, 0])
    assert start.guessed == ("What happens?",)


@pytest.mark.integration
@pytest.mark.parametrize(("pair", "fork"), [(0, 1), (2, 2), (2, 3), (3, 2), (3, 3)])
def test_the_first_layer_tells_the_next_word_of_new_frames(started, pair, fork):
    _, config, params, tokenizer = started
    features, frames = planted(1)
    prompt = encode_prompt(tokenizer, frames[0].pairs[pair].question)
    answers = [encode_answer(tokenizer, frame.pairs[pair].answer) for frame in frames]
    text = text_of([[(prompt, answer)] for answer in answers])

    output = first_layer(config, params, features.astype(np.float32), text)
    states, words = np.asarray(output)[:, len(prompt) + fork - 1], [x[fork] for x in answers]
    assert len(set(words)) == 2
    reader = LogisticRegression().fit(states[:60], words[:60])
    assert reader.score(states[60:], words[60:]) > 0.9


@pytest.mark.integration
def test_a_probed_run_resumes_exactly_and_its_adapters_carry_the_probe(questions, pitvqa, tmp_path):
    run = tmp_path / "run"
    settings = PROBING | {"train.eval_every": 0, "evaluation.final_frames": 1}
    flags = runs.flags("pitvqa", questions, run, **settings)
    results, messages = pitvqa("train", *flags)
    assert "Probe used" in messages and not all(row["used"] for row in results["probe"])
    rejected = [row["question"] for row in results["probe"] if not row["used"]]
    assert read_trained(run).description.familiar.questions.guessed == tuple(rejected)
    whole = runs.weights(run)
    for name in ("model", "checkpoints/8"):
        shutil.rmtree(run / name)
    assert "Resuming from step 4" in pitvqa("train", *flags)[1]
    assert runs.weights(run) == whole

    pitvqa("export", "--model", run, "--format=adapters", "--out", tmp_path / "adapters")
    carried = open_tensors(tmp_path / "adapters")
    assert {n.split("/")[2] for n in carried if "grounded/layer_0" in n} == {"cross_attention"}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model.freeze_vision": False}, "Set model.freeze_vision=True"),
        ({"model.random.heads": 4}, "over 5 wide"),
        ({"probe.rarer_answer_weight": 3}, "from 0 to 1"),
        ({"model.grounded_layers": 3}, "from 1 to 2"),
    ],
)
def test_a_bad_setting_is_refused(questions, pitvqa, tmp_path, changes, message):
    flags = runs.flags("pitvqa", questions, tmp_path / "run", **PROBING | changes)
    assert message in pitvqa("train", *flags, fails=True)
