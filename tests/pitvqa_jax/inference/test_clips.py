"""A square that moves left or right, which no single frame can tell."""

import jax
import numpy as np
import pytest
from scipy.fft import dct

import pitvqa_jax
from input_pipeline.prepare.questions import prepare_questions
from input_pipeline.questions.records import QuestionRecords
from pitvqa_jax.commands import main
from pitvqa_jax.modeling.model import PitVqa, course_of, param_shapes
from pitvqa_jax.training.build import starting_point
from surgical_jax.errors import UserError
from surgical_jax.media.video import Recording
from surgical_jax.storage.files import read_json
from surgical_jax.training.config import load_config
from surgical_jax.weights import trees
from surgical_jax.weights.bundle import read_bundle
from tests.support import runs
from tests.support.question_samples import film, json_lines
from tests.support.untrained_vidlpro import TINY, untrained
from vidlpro_jax.modeling.model import VidLPRO
from vidlpro_jax.weights.description import as_description

QUESTION, STILL = "Which way does it move?", "Which colour is it?"
WAYS = ("Right.", "Left.")


def test_a_clips_course_is_its_cosine_transform():
    tokens = np.random.default_rng(0).normal(size=(2, 8, 3, 5)).astype(np.float32)
    terms = dct(tokens, axis=1)[:, :3] / 8 * np.array([0.5, 1, 1])[:, None, None]
    expected = terms.transpose(0, 2, 1, 3).reshape(2, 3, 15)
    np.testing.assert_allclose(course_of(tokens), expected, atol=1e-5)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("clips"), []
    for seed, split in enumerate(["train", "train", "validation"]):
        rng, frames = np.random.default_rng(seed), []
        for n in range(12):
            background = rng.integers(40, 120, (32, 32, 3), np.uint8)
            for x in [0, 8, 16, 24][:: -1 if n % 2 else 1]:
                frames.append(background.copy())
                frames[-1][8:24, x : x + 8] = 255
            clip = {"start": 4 * n, "end": 4 * n + 4, "question": QUESTION, "answer": WAYS[n % 2]}
            rows.append({"video": f"{seed}.mp4", "split": split} | clip)
        film(folder / f"{seed}.mp4", frames)
        still = {"time": 1, "question": STILL, "answer": "White."}
        rows.append({"video": f"{seed}.mp4", "split": split} | still)
    prepare_questions(json_lines(folder / "questions.jsonl", rows), folder / "records")
    return folder


@pytest.fixture(scope="module")
def run(folder):
    settings = {"train.steps": 120, "train.checkpoint_every": 120, "train.eval_every": 0}
    settings |= {"train.log_every": 60, "model.random.layers": 1, "model.freeze_vision": True}
    settings |= {"adapters.lora_ranks": "3", "adapters.mora_ranks": "6", "probe.steps": 30}
    settings |= {"model.standardise_features": True, "optimizer.learning_rate": 1e-2}
    settings |= {"model.decoder_input": "grounded", "model.decoder_dropout": 0.0}
    flags = runs.flags("pitvqa", folder / "records", folder / "run", **settings)
    assert main(["train", *flags]) == 0
    return folder / "run"


@pytest.mark.integration
def test_a_run_sees_movement_that_one_frame_cannot(run):
    results = read_json(run / "results.json")
    assert results["exact_match"] > 0.9 > 0.65 > results["baselines"]["one_frame"]["exact_match"]


@pytest.mark.integration
def test_python_the_command_and_a_table_ask_about_a_clip_alike(run, folder, pitvqa):
    video = folder / "2.mp4"
    (reply,) = pitvqa_jax.load(run).ask(video, QUESTION, start=4, end=8)
    assert (reply.answer, reply.referred) == ("Left.", False)
    (once,), _ = pitvqa("ask", video, QUESTION, "--start", "0:04", "--end", 8, "--model", run)
    rows, _ = pitvqa("ask", "--table", folder / "questions.jsonl", "--model", run)
    (row,) = (x for x in rows if (x["video"], x.get("start")) == ("2.mp4", 4))
    for found in (once, row):
        assert {name: found[name] for name in vars(reply)} == pytest.approx(vars(reply), abs=1e-3)


@pytest.mark.integration
def test_what_it_did_not_learn_to_look_at_is_referred_or_refused(run, folder, pitvqa, tmp_path):
    model, video = pitvqa_jax.load(run), folder / "2.mp4"
    assert model.ask(Recording(video).frame_at(0), QUESTION)[0].reason == "needs_clip"
    assert model.ask(video, STILL, start=0, end=4)[0].reason == "needs_frame"
    assert model.ask(video, QUESTION, start=0, end=40)[0].reason == "unfamiliar_picture"
    for times, message in (((4, None), "both"), ((4, 4), "end after"), ((46, 90), "ends at")):
        with pytest.raises(UserError, match=message):
            model.ask(video, QUESTION, start=times[0], end=times[1])
    assert "--end" in pitvqa("ask", video, QUESTION, "--start", 4, "--model", run, fails=True)
    said = pitvqa("export", "--model", run, "--format=torch", "--out", tmp_path / "x", fails=True)
    assert "holds no video encoder" in said


def test_a_model_of_frames_refuses_a_clip(folder):
    model = pitvqa_jax.load(runs.ROOT / "tests" / "fixtures" / "v1" / "pitvqa-run")
    with pytest.raises(UserError, match="learnt from single frames"):
        model.ask(folder / "2.mp4", QUESTION, start=0, end=4)


def test_a_manifests_clips_are_stored_with_their_length(folder, tmp_path):
    records = QuestionRecords(folder / "records", "validation")
    assert sorted(records.lengths()) == [0] + [4000] * 12
    assert {len(records[n].clip) for n in range(13)} == {0, 8}
    row = {"video": str(folder / "2.mp4"), "start": 5, "end": 3, "question": "Q?", "answer": "A."}
    with pytest.raises(UserError, match="must end after it starts"):
        prepare_questions(json_lines(tmp_path / "q.jsonl", [row]), tmp_path / "records")


@pytest.mark.integration
def test_a_vidlpro_run_is_the_eye_as_it_stands(tmp_path):
    theirs = read_bundle(untrained(tmp_path, TINY), "vidlpro")
    config = load_config("pitvqa:demo", {"model.vision_init": str(tmp_path)})
    for clips in (False, True):
        start = starting_point(config, ["a"], clips)
        eye = {name: read() for name, read in start.weights().items()}
        assert eye.keys() == {x for x in param_shapes(start.model) if x.startswith("vision/")}
    pixels = np.random.default_rng(0).integers(256, size=(1, 4, 16, 16, 3), dtype=np.uint8)
    network = VidLPRO(as_description(theirs.config).model)
    tokens, _ = network.apply({"params": theirs.params}, pixels, method="encode_video")
    found = jax.jit(PitVqa(start.model).run, static_argnums=0)(
        "encode_images", trees.nest(eye), pixels
    )
    np.testing.assert_allclose(found, course_of(tokens.reshape(1, 4, -1, 16)), atol=1e-4)
