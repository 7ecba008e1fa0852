"""A trained model's exports, asked where neither this project nor JAX can be imported."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import pitvqa_jax
from pitvqa_jax.commands import main
from pitvqa_jax.export.shipped import onnx_model, torch_model
from pitvqa_jax.weights.bundle import read_trained
from surgical_jax.media.images import read_image
from surgical_jax.storage.files import read_json, write_json
from tests.support.exported_pitvqa import assert_answers_alike, readme_example
from tests.support.standalone import as_script, run_alone

pytestmark = pytest.mark.integration
GUESSED = "How many instruments are there?"
QUESTIONS = ["Which phase is this?", "Name the current step.", GUESSED, "Why <|endoftext|> é?"]
NOT_FOR_ONNX = ("torch", "transformers", "safetensors", "onnx")
OLD_RUN = Path(__file__).parents[2] / "fixtures" / "v1" / "pitvqa-run"


def export(model, out, format):
    assert main(["export", f"--model={model}", f"--format={format}", f"--out={out}"]) == 0
    return out


@pytest.fixture(scope="module")
def frames(questions, tmp_path_factory):
    """Cropped frames, one inside a whole video frame, a black one and noise."""
    folder = tmp_path_factory.mktemp("frames")
    paths = sorted((questions.parent / "images" / "synthetic_06").iterdir())[:4]
    first = read_image(paths[0])
    made = {
        "whole": np.pad(first, [(0, 0), (first.shape[1] // 2,) * 2, (0, 0)]),
        "black": 0 * first,
        "noise": np.random.default_rng(0).integers(256, size=(32, 32, 3), dtype=np.uint8),
    }
    for name, pixels in made.items():
        Image.fromarray(pixels).save(folder / f"{name}.png")
    return [*paths, *(folder / f"{name}.png" for name in made)]


@pytest.fixture(scope="module")
def bundle(workdir, frames, tmp_path_factory):
    """The run with a crop, a guessed question, and limits that some of the answers pass."""
    folder = shutil.copytree(workdir / "model", tmp_path_factory.mktemp("bundle") / "model")
    stored, tokenizer = read_json(folder / "config.json"), read_trained(folder).tokenizer
    replies = [x for frame in pitvqa_jax.load(folder).ask(frames, QUESTIONS) for x in frame]
    steps = 1 + min(len(tokenizer.encode(f" {reply.answer}")) for reply in replies)
    size = Image.open(frames[0]).size
    stored["preprocessing"].update(
        crop=[0.25, 0, 0.75, 1], cropped_sizes=[size], answer_tokens=steps
    )
    stored["familiar"]["questions"]["guessed"] = [GUESSED]
    write_json(folder / "config.json", stored)
    replies = [x for frame in pitvqa_jax.load(folder).ask(frames, QUESTIONS)[:4] for x in frame[:2]]
    stored["referral"]["threshold"] = np.mean([reply.confidence for reply in replies])
    write_json(folder / "config.json", stored)
    return folder


@pytest.fixture(scope="module")
def expected(bundle, frames):
    replies = pitvqa_jax.load(bundle).ask(frames, QUESTIONS)
    assert {reply.reason for frame in replies for reply in frame[:2]} == {
        None,
        "uncertain",
        "unfamiliar_picture",
    }
    assert [reply.reason for reply in replies[0][2:]] == ["uncertain", "unfamiliar_question"]
    assert replies[0][1].read_as == "Which step is this?"
    assert {reply.complete for frame in replies for reply in frame} == {True, False}
    assert replies[4] == replies[0]  # The crop gives the first frame back.
    return replies


@pytest.fixture(scope="module")
def graphs(bundle, tmp_path_factory):
    return export(bundle, tmp_path_factory.mktemp("onnx") / "out", "onnx")


def assert_example_agrees(folder, frame, replies, without=()):
    code = as_script("example.py", frame, *QUESTIONS)
    printed = list(map(json.loads, run_alone(folder, code, without).splitlines()))
    assert printed == [pytest.approx(vars(reply), abs=1e-4) for reply in replies]


def test_pytorch(bundle, frames, expected, tmp_path):
    out = export(bundle, tmp_path / "out", "torch")
    print(assert_answers_alike(read_trained(bundle), expected, out, "pitvqa", frames, tmp_path))
    assert_example_agrees(out, frames[1], expected[1])


def test_onnx_runtime(bundle, graphs, frames, expected, tmp_path):
    where = graphs, "pitvqa_onnx", frames, tmp_path, NOT_FOR_ONNX
    print(assert_answers_alike(read_trained(bundle), expected, *where))
    assert_example_agrees(graphs, frames[1], expected[1], NOT_FOR_ONNX)
    shutil.copy(frames[5], tmp_path / "frame.png")
    assert "True unfamiliar_picture" in run_alone(tmp_path, readme_example(graphs), NOT_FOR_ONNX)


def test_one_frame_and_one_question_are_a_batch_too(graphs, frames, expected):
    (reply,) = onnx_model.PitVQA.load(graphs).ask(frames[2], QUESTIONS[0])
    assert vars(reply) == pytest.approx(vars(expected[2][0]), abs=1e-4)


def test_the_graphs_are_standard_and_share_their_weights(graphs):
    import onnx

    offsets = {}
    for path in graphs.glob("*.onnx"):
        onnx.checker.check_model(path, full_check=True)
        graph = onnx.load(path, load_external_data=False)
        assert [entry.domain for entry in graph.opset_import] == [""] and not graph.functions
        places = (entry for tensor in graph.graph.initializer for entry in tensor.external_data)
        offsets[path.stem] = {entry.value for entry in places if entry.key == "offset"}
    assert set() < offsets["decode"] < offsets["prefill"]


def test_a_bundle_of_the_first_release_is_asked_as_it_was(frames, tmp_path):
    out = export(OLD_RUN, tmp_path / "out", "torch")
    replies = pitvqa_jax.load(OLD_RUN).ask(frames[5], QUESTIONS)
    assert not {reply.reason for reply in replies} - {None, "uncertain"}
    found = torch_model.PitVQA.load(out).ask(frames[5], QUESTIONS)
    assert list(map(vars, found)) == [pytest.approx(vars(reply), abs=1e-4) for reply in replies]


def test_without_the_extra_one_line_says_what_to_install(pitvqa, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    said = pitvqa(
        "export", "--model", OLD_RUN, "--format=onnx", "--out", tmp_path / "out", fails=True
    )
    assert len(said.splitlines()) == 1 and 'pip install ".[onnx]"' in said
    assert not list(tmp_path.iterdir())
