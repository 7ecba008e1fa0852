import numpy as np
import pytest

import pitvqa_jax
from input_pipeline.prepare.questions import prepare_questions
from input_pipeline.questions.generation import generate_questions
from input_pipeline.questions.procedure import load_procedure
from pitvqa_jax.inference.processing import is_whole
from surgical_jax.media.images import read_image
from surgical_jax.media.video import read_frames
from tests.support import runs
from tests.support.question_samples import film, text_file

PITUITARY, ZOOM = load_procedure("pituitary").crop, (0.25, 0.25, 0.75, 0.75)


@pytest.mark.parametrize(
    ("size", "crop", "trained_on", "expected"),
    [
        ((1280, 720), PITUITARY, (224, 224), True),
        ((320, 180), PITUITARY, (384, 384), True),
        ((640, 640), PITUITARY, (224, 224), False),
        ((500, 460), PITUITARY, (224, 224), False),
        ((1920, 1080), PITUITARY, (456, 256), False),  # The training pictures were never cropped.
        ((1920, 1080), ZOOM, (683, 384), True),
        ((683, 384), ZOOM, (683, 384), False),
    ],
)
def test_a_whole_frame_is_told_from_a_cropped_one(size, crop, trained_on, expected):
    assert is_whole(size, crop, [trained_on]) == expected


@pytest.mark.integration
def test_the_crop_goes_from_the_procedure_to_ask(pitvqa, tmp_path):
    frames = np.random.default_rng(0).integers(40, 220, (3, 72, 128, 3), np.uint8)
    video = film(tmp_path / "videos" / "01.mp4", frames)
    text_file(tmp_path / "steps_01.csv", "int_time,str_step\n0,sellotomy\n")
    header = "int_time,str_instrument1,pos_instrument1\n"
    text_file(tmp_path / "instruments_01.csv", header + "0,drill,1\n1,drill,2\n")
    generate_questions(tmp_path, tmp_path / "q.csv", videos=video.parent, min_sharpness=0)
    prepare_questions(tmp_path / "q.csv", tmp_path / "records")
    settings = {"train.steps": 1, "train.eval_every": 0, "train.batch_size": 2}
    settings |= {"model.random.layers": 1, "adapters.method": "lora", "adapters.lora_rank": 2}
    settings |= {"referral.coverage": 0}
    pitvqa("train", *runs.flags("pitvqa", tmp_path / "records", tmp_path / "run", **settings))

    model = pitvqa_jax.load(tmp_path / "run", once=True)  # As the command does.
    question = "Where in the frame is the drill?"
    whole, kept = next(read_frames(video, [1000])), tmp_path / "q-frames/kept/video_01/00001.jpg"
    (expected,) = model.ask(whole[5:69, 30:94], question, crop=False)
    (uncropped,) = model.ask(whole, question, crop=False)
    assert model.ask(whole, question) == [expected] != [uncropped]
    assert model.ask(kept, question) == model.ask(read_image(kept), question, crop=False)
    command = "ask", video, question, "--time", 1, "--model", tmp_path / "run"
    for flags, reply in (
        ((), expected),
        (["--procedure=pituitary"], expected),
        (["--no_crop"], uncropped),
    ):
        assert pitvqa(*command, *flags)[0][0]["entropy"] == reply.entropy
