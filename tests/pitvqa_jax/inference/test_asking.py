import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import pitvqa_jax
from input_pipeline.questions.procedure import load_procedure
from input_pipeline.synthetic import write_operation
from pitvqa_jax.modeling.generate import generate
from surgical_jax.errors import UserError
from surgical_jax.media.video import read_frames
from surgical_jax.nn import tracing
from surgical_jax.nn.compilation import tuned_jit
from surgical_jax.storage.files import read_json, write_json

QUESTIONS = ["Which phase is this?", "Where is the knife?", "How many instruments are there?"]


@pytest.fixture(scope="module")
def model(workdir):
    return pitvqa_jax.load(workdir)


@pytest.fixture(scope="module")
def picture(questions):
    return questions.parent / "images" / "synthetic_06" / "00002.jpg"


def test_a_path_an_image_bytes_and_an_array_give_the_same_answers(model, picture):
    answers = model.ask(picture, QUESTIONS)
    assert [answer.question for answer in answers] == QUESTIONS
    assert answers[0].answer.startswith("The phase is") and answers[0].complete
    assert all(0 < answer.entropy < answer.max_entropy for answer in answers)
    image = Image.open(picture)
    for same in (str(picture), image, picture.read_bytes(), np.asarray(image)):
        assert model.ask(same, QUESTIONS) == answers
    assert model.ask(picture, []) == []


def programs():
    return tracing._program.cache_info().currsize, tuned_jit(generate, (0, 4, 5, 6))._cache_size()


def test_other_questions_change_no_answer_and_compile_nothing_new(model, picture):
    (alone,) = model.ask(picture, QUESTIONS[0])
    for questions in ("what " * 20, QUESTIONS, *(["what " * words] * 2 for words in (1, 15, 20))):
        model.ask(picture, questions)
    compiled = programs()
    for count in (1, 3, 4, 9):
        others = ["is it " * (count + index) for index in range(count)]
        among = model.ask(picture, [*others, QUESTIONS[0]])
        assert len(among) == count + 1 and among[-1].answer == alone.answer
        assert among[-1].entropy == pytest.approx(alone.entropy, rel=1e-4)
    model.ask(np.zeros((7, 90, 3), np.uint8), QUESTIONS)
    assert compiled == programs()


def test_grey_rgba_16_bit_and_rotated_files_read_as_their_plain_copies(model, picture, tmp_path):
    colour = Image.open(picture)
    grey, exif = colour.convert("L"), Image.Exif()
    exif[0x0112] = 6
    grey.save(tmp_path / "grey.png")
    Image.fromarray(np.asarray(grey).astype(np.uint16) * 257).save(tmp_path / "deep.png")
    colour.convert("RGBA").save(tmp_path / "rgba.png")
    colour.rotate(90, expand=True).save(tmp_path / "rotated.png", exif=exif)
    for plain, names in ((grey.convert("RGB"), ("grey", "deep")), (colour, ("rgba", "rotated"))):
        for name in names:
            assert model.ask(tmp_path / f"{name}.png", QUESTIONS) == model.ask(plain, QUESTIONS)
    assert model.ask(colour.rotate(90, expand=True), QUESTIONS) != model.ask(colour, QUESTIONS)


@pytest.mark.parametrize(
    ("question", "message"),
    [
        ("", "is empty"),
        (" \n", "is empty"),
        ("why " * 200, "too long: the limit is 128 tokens"),
        ("x" * 1_000_000, "too long"),
        ("caf\udce9?", "not valid UTF-8"),
    ],
    ids=["empty", "blank", "long", "huge", "undecodable"],
)
def test_a_bad_question_gets_a_short_message(model, picture, question, message):
    with pytest.raises(UserError, match=message) as raised:
        model.ask(picture, [QUESTIONS[0], question])
    assert len(str(raised.value)) < 200


def test_switching_the_adapters_off_changes_answers_and_drops_the_threshold(
    model, workdir, picture
):
    plain = pitvqa_jax.load(workdir, adapters=False)
    (off,), (on,) = (each.ask(picture, QUESTIONS[0]) for each in (plain, model))
    assert off.entropy != pytest.approx(on.entropy, rel=1e-3)
    assert model.calibrated and not plain.calibrated and off.referred is None


def test_ask_refers_what_is_above_the_stored_threshold(workdir, picture, pitvqa, tmp_path):
    model = pitvqa_jax.load(workdir, once=True)  # As the command does, so it rounds alike.
    shutil.copytree(workdir / "model", tmp_path, dirs_exist_ok=True)
    stored, answers = read_json(tmp_path / "config.json"), model.ask(picture, QUESTIONS)
    largest = sorted(answer.max_entropy for answer in answers)
    stored["referral"]["target"]["uncertainty"] = "max_entropy"
    stored["referral"]["threshold"] = largest[1]
    write_json(tmp_path / "config.json", stored)
    found, messages = pitvqa("ask", picture, *QUESTIONS, "--model", tmp_path)
    assert [row["referred"] for row in found] == [a.max_entropy == largest[2] for a in answers]
    assert "uncalibrated" not in messages

    del stored["referral"]
    write_json(tmp_path / "config.json", stored)
    found, messages = pitvqa("ask", picture, QUESTIONS[0], "--model", tmp_path)
    assert found[0]["referred"] is None and "uncalibrated" in messages


def test_ask_takes_a_moment_of_a_video(workdir, pitvqa, tmp_path):
    model, video = pitvqa_jax.load(workdir, once=True), write_operation(tmp_path, fps=1)
    command = "ask", video, QUESTIONS[0], "--model", workdir
    start, later = (model.ask(frame, QUESTIONS[0])[0] for frame in read_frames(video, [0, 65_000]))
    (found,), _ = pitvqa(*command, "--time", "1:05")
    assert found["entropy"] == later.entropy != start.entropy
    (cropped,), _ = pitvqa(*command, "--time", "1:05", "--procedure", "pituitary")
    (frame,) = read_frames(video, [65_000], crop=load_procedure("pituitary").crop)
    assert cropped["entropy"] == model.ask(frame, QUESTIONS[0])[0].entropy != later.entropy
    assert "--time 12:30" in pitvqa(*command, fails=True)
    assert "--time" in pitvqa(*command, "--time", "noon", fails=True)
    assert str(video) in pitvqa(*command, "--time", "59:00", fails=True)


def test_an_unreadable_image_or_model_is_named(workdir, picture, pitvqa, tmp_path):
    (tmp_path / "text.png").write_text("not a picture")
    (tmp_path / "cut.jpg").write_bytes(picture.read_bytes()[:900])
    for name in ("text.png", "cut.jpg", "absent.png"):
        assert name in pitvqa("ask", tmp_path / name, "Why?", "--model", workdir, fails=True)
    model = shutil.copytree(workdir / "model", tmp_path / "model")
    stored = read_json(model / "config.json")
    stored["model"]["decoder"]["layers"], stored["model"]["adapters"] = 2, {}
    write_json(model / "config.json", stored)
    assert "do not fit" in pitvqa("ask", picture, "Why?", "--model", model, fails=True)
    write_json(model / "config.json", stored | {"model": {}})
    assert "is damaged" in pitvqa("ask", picture, "Why?", "--model", model, fails=True)


def test_asking_needs_no_data_or_training_library():
    script = "import sys, pitvqa_jax; pitvqa_jax.load; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "pitvqa_jax.inference.model" in loaded
    assert not {"input_pipeline", "grain", "orbax", "av", "transformers", "torch"} & set(loaded)
