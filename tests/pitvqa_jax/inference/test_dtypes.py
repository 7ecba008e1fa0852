import shutil

import numpy as np
import pytest

import pitvqa_jax
from benchmarks import dtypes as agreement
from pitvqa_jax.inference.fixed_shapes import encode, ready_to_answer
from pitvqa_jax.modeling.model import PitVqa
from pitvqa_jax.weights.bundle import read_trained
from surgical_jax.errors import UserError
from surgical_jax.storage.files import read_json
from surgical_jax.weights.bundle import read_bundle
from surgical_jax.weights.trees import flatten

QUESTION = "Which phase is this?"


@pytest.mark.parametrize("dtype", ["bfloat16", "int8"])
def test_the_command_and_load_answer_at_the_precision_asked_for(workdir, questions, pitvqa, dtype):
    picture = questions.parent / "images" / "synthetic_06" / "00002.jpg"
    exact, narrow = (pitvqa_jax.load(workdir, dtype=x) for x in ("auto", dtype))
    assert (exact.dtype, narrow.dtype) == ("float32", dtype)
    [expected], [found] = exact.ask(picture, QUESTION), narrow.ask(picture, QUESTION)
    assert found.answer == expected.answer and found.entropy != expected.entropy
    assert found.entropy == pytest.approx(expected.entropy, rel=0.1)
    [row], _ = pitvqa("ask", picture, QUESTION, "--model", workdir, "--dtype", dtype)
    assert row["entropy"] == pytest.approx(found.entropy, rel=1e-6)
    with pytest.raises(UserError, match="dtype"):
        pitvqa_jax.load(workdir, dtype="half")


def test_a_model_for_one_frame_answers_alike_from_weights_that_stay_in_their_file(
    workdir, questions
):
    picture = questions.parent / "images" / "synthetic_06" / "00002.jpg"
    asked = [QUESTION], ["Is this a question that has no draft?"]
    usual, once = (pitvqa_jax.load(workdir, once=x) for x in (False, True))
    for question in asked:
        [expected], [found] = usual.ask(picture, question), once.ask(picture, question)
        assert found.answer == expected.answer
        assert found.entropy == pytest.approx(expected.entropy, rel=1e-4)
    mapped = flatten(read_bundle(workdir, "pitvqa", mapped=True).params).values()
    assert min(each.ctypes.data for each in mapped) % 64 == 0, "Or JAX would copy them."
    assert not any(each.flags.writeable for each in mapped)


def test_an_accelerators_bfloat16_gives_the_same_answer(workdir, questions, monkeypatch):
    picture = questions.parent / "images" / "synthetic_06" / "00002.jpg"
    [expected] = pitvqa_jax.load(workdir).ask(picture, QUESTION)
    for module in ("surgical_jax.nn.prediction", "pitvqa_jax.inference.fixed_shapes"):
        monkeypatch.setattr(f"{module}.packs", lambda: False)
    [found] = pitvqa_jax.load(workdir, dtype="bfloat16").ask(picture, QUESTION)
    assert found.answer == expected.answer and found.entropy != expected.entropy
    assert found.entropy == pytest.approx(expected.entropy, rel=0.1)


def test_int8_leaves_the_image_encoder_and_so_the_picture_check_exact(workdir):
    trained = read_trained(workdir).merged()
    network, size = PitVqa(trained.description.model), trained.description.model.vision.image_size
    pixels = np.random.default_rng(0).integers(256, size=(1, size, size, 3), dtype=np.uint8)
    exact, narrow = (ready_to_answer(network, trained.params, x) for x in ("float32", "int8"))
    np.testing.assert_array_equal(encode(network, narrow, pixels), encode(network, exact, pixels))


def test_a_threshold_is_refitted_and_tested_at_a_precision(workdir, questions, pitvqa, tmp_path):
    model, thresholds = shutil.copytree(workdir / "model", tmp_path / "model"), []
    both = "--model", model, "--data", questions
    for dtype in ("float32", "int8"):
        target = "--uncertainty=entropy", "--coverage=0.8"
        pitvqa("calibrate", *both, *target, "--overwrite", "--dtype", dtype)
        thresholds.append(read_json(model / "config.json")["referral"]["threshold"])
    assert 0 < abs(thresholds[1] / thresholds[0] - 1) < 0.2
    results, _ = pitvqa(
        "evaluate", *both, "--dtype=int8", "--split=validation", "--out", tmp_path / "a"
    )
    assert results["dtype"] == "int8"
    answers = agreement.answers(model, questions, 0, "int8")
    assert answers["right"].mean() == pytest.approx(results["exact_match"])
    assert 1 - answers["referred"].mean() == pytest.approx(
        results["referral"]["applied"]["coverage"]
    )
