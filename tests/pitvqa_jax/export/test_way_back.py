"""From the PyTorch module to a bundle."""

import shutil

import numpy as np
import pytest
import safetensors.numpy
import torch

import pitvqa_jax
from pitvqa_jax.export.shipped.torch_model import PitVQA
from pitvqa_jax.weights.bundle import read_trained
from surgical_jax.operations import hashed_names
from surgical_jax.storage.files import read_json, write_json
from tests.support.exported_pitvqa import readme_example
from tests.support.standalone import run_alone

pytestmark = pytest.mark.integration
QUESTION, NEW = "Which phase is this?", "Is there smoke?"


@pytest.fixture
def exported(workdir, pitvqa, tmp_path):
    pitvqa("export", "--model", workdir, "--format=torch", "--out", tmp_path / "torch")
    return tmp_path / "torch"


@pytest.fixture
def frame(questions):
    return questions.parent / "images" / "synthetic_06" / "00002.jpg"


def test_bundle_to_torch_to_bundle_is_bit_for_bit(workdir, exported, frame, pitvqa, tmp_path):
    model = PitVQA.load(exported)
    model(
        model.prepare_images([frame]), [NEW], ["No."]
    ).backward()  # With no step, nothing changes.
    model.save(tmp_path / "saved")
    pitvqa("export", "--model", tmp_path / "saved", "--out", tmp_path / "back")
    original, back = workdir / "model", tmp_path / "back"
    assert sorted(x.name for x in back.iterdir()) == sorted(x.name for x in original.iterdir())
    for path in original.iterdir():
        assert (back / path.name).read_bytes() == path.read_bytes(), path.name


def test_a_bfloat16_export_keeps_its_referral(workdir, pitvqa, tmp_path):
    pitvqa(
        "export", "--model", workdir, "--format=torch", "--dtype=bfloat16", "--out", tmp_path / "a"
    )
    PitVQA.load(tmp_path / "a").save(tmp_path / "saved")
    assert pitvqa_jax.load(tmp_path / "saved").referral == pitvqa_jax.load(workdir).referral


def test_the_readme_fine_tunes_and_calibrate_restores_the_referral(
    workdir, exported, questions, frame, pitvqa, tmp_path
):
    shutil.copy(frame, tmp_path / "frame.png")
    run_alone(tmp_path, readme_example(exported))
    tuned, bundle = tmp_path / "tuned", tmp_path / "bundle"
    calibrate = "calibrate", "--data", questions, "--coverage=0.8", "--model"
    assert "Make it a bundle first" in pitvqa(*calibrate, tuned, fails=True)
    _, said = pitvqa("export", "--model", tuned, "--out", bundle)
    assert "no referral threshold and no check for unfamiliar pictures" in said

    before, after = (read_trained(source).description for source in (workdir, bundle))
    assert after.referral.threshold is after.familiar.pictures.limit is None
    assert after.familiar.questions.learnt == (*before.familiar.questions.learnt, NEW)
    assert after.training.operations == hashed_names(
        [*before.training.operations, "video01", "video02"]
    )
    card = (bundle / "README.md").read_text()
    assert "do not hold" in card and "BLEU" not in card
    assert "BLEU" in (workdir / "model" / "README.md").read_text()
    ours, theirs = (
        x.ask(frame, [QUESTION, NEW]) for x in (pitvqa_jax.load(tuned), PitVQA.load(tuned))
    )
    assert list(map(vars, theirs)) == [pytest.approx(vars(x), abs=1e-4) for x in ours]
    assert [reply.referred for reply in ours] == [None, None]

    pitvqa(*calibrate, bundle)
    again = read_trained(bundle).description
    assert None not in (again.referral.threshold, again.familiar.pictures.limit)


def test_a_step_on_the_adapters_drops_only_the_threshold_and_the_guess(exported, frame, tmp_path):
    stored = read_json(exported / "config.json")
    stored["familiar"]["questions"]["guessed"] = [QUESTION, "Which step is this?"]
    write_json(exported / "config.json", stored)
    model = PitVQA.load(exported)
    assert model.calibrated and model.ask(frame, QUESTION)[0].reason == "uncertain"
    adapters = [x for name, x in model.named_parameters() if ".adapter." in name]
    model(model.prepare_images([frame]), [QUESTION.upper()], ["None."]).backward()
    torch.optim.SGD(adapters, lr=0.01).step()
    with pytest.warns(UserWarning, match="no referral threshold. To fit"):
        assert not model.calibrated
        model.save(tmp_path / "tuned")
        in_memory = model.ask([frame, np.zeros((9, 9, 3))], [QUESTION, "Which step is this?"])
    ours = pitvqa_jax.load(tmp_path / "tuned")
    for replies in (
        in_memory,
        ours.ask([frame, np.zeros((9, 9, 3))], [QUESTION, "Which step is this?"]),
    ):
        assert [x.reason for each in replies for x in each] == [
            None,
            "uncertain",
            *["unfamiliar_picture"] * 2,
        ]


@pytest.mark.parametrize("name", ["vision.norm.bias", "decoder.words"])
def test_weights_that_other_code_changed_are_noticed(name, exported, pitvqa, tmp_path):
    tensors = safetensors.numpy.load_file(exported / "model.safetensors")
    tensors[name].flat[1] += 0.001
    safetensors.numpy.save_file(tensors, exported / "model.safetensors")
    pitvqa("export", "--model", exported, "--out", tmp_path / "back")
    back = read_trained(tmp_path / "back").description
    assert back.referral.threshold is None
    assert (back.familiar.pictures.limit is None) == name.startswith("vision")
