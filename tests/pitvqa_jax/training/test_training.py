import json
import shutil

import jax
import numpy as np
import pytest

from input_pipeline.questions.records import QuestionRecords
from pitvqa_jax import frames
from pitvqa_jax.modeling.model import PitVqa, is_adapter
from pitvqa_jax.training.build import objective_and_batch, starting_point
from pitvqa_jax.weights.bundle import read_trained
from surgical_jax.operations import hashed_names
from surgical_jax.storage.files import read_json
from surgical_jax.training.config import load_config
from surgical_jax.weights import trees
from surgical_jax.weights.sources import open_tensors
from tests.support import runs


def weights(workdir):
    return trees.flatten(read_trained(workdir).params)


def history(workdir):
    return [json.loads(line) for line in (workdir / "metrics.jsonl").read_text().splitlines()]


def continuing(workdir, **changes):
    """The flags of the fixture's own run, but starting from its result."""
    stored = trees.flatten(read_json(workdir / "config.json")["config"])
    settings = {key.replace("/", "."): value for key, value in stored.items() if value is not None}
    del settings["name"], settings["preset"]
    settings |= {"train.init_from": workdir, "train.steps": 3, "train.eval_every": 0}
    settings |= {key.replace("__", "."): value for key, value in changes.items()}
    return ["--config=pitvqa:demo", *(f"--config.{k}={v}" for k, v in settings.items())]


def test_a_run_learns_to_look_and_reports_on_unseen_operations(workdir):
    results = read_json(workdir / "results.json")
    controls = [scores["exact_match"] for scores in results["baselines"].values()]
    assert len(controls) == 2 and results["exact_match"] > max(controls) + 0.1
    assert (results["split"], results["operations"]) == ("test", ["synthetic_06"])
    assert results["referral"]["calibration"]["operations"] == list(hashed_names(["synthetic_05"]))
    assert len(results["by_type"]) == 7
    page = (workdir / "report.html").read_text()
    assert "The data is synthetic" in page and page.count('class="card') == 18


def test_the_best_checkpoint_on_validation_is_the_bundle(workdir):
    scored = [line for line in history(workdir) if "validation_exact_match" in line]
    best = max(scored, key=lambda line: (line["validation_exact_match"], line["step"]))
    results = read_json(workdir / "results.json")
    assert len(scored) == 3 and results["step"] == best["step"]
    types = results["validation"]["by_type"].values()  # Absent things count in that choice.
    scores, counts = ([each[key] for each in types] for key in ("exact_match", "count"))
    assert np.average(scores, weights=counts) == pytest.approx(best["validation_exact_match"])


@pytest.mark.integration
def test_adapter_training_leaves_gpt2_bit_identical(workdir, pitvqa, tmp_path):
    _, messages = pitvqa("train", *continuing(workdir), "--workdir", tmp_path)
    before, after = weights(workdir), weights(tmp_path)
    changed = {name for name in before if before[name].tobytes() != after[name].tobytes()}
    assert {name for name in changed if name.startswith("decoder/")} == set(
        filter(is_adapter, before)
    )
    assert {"vision/patches/kernel", "grounded/embeddings/words"} <= changed
    adapters = sum(value.size for name, value in before.items() if is_adapter(name))
    assert ["decoder", f"{adapters:,}"] in [line.split()[:2] for line in messages.splitlines()]


def test_another_method_starts_from_the_merged_adapters(workdir):
    config = load_config(
        "pitvqa:demo", {"train.init_from": str(workdir), "adapters.method": "lora"}
    )
    start, merged = starting_point(config), trees.flatten(read_trained(workdir).merged().params)
    assert (start.model.adapters.lora_ranks, start.model.adapters.mora_sizes) == ((22,), ())
    assert start.weights().keys() == merged.keys()
    for name, read in start.weights().items():
        np.testing.assert_array_equal(read(), merged[name])


@pytest.mark.integration
def test_stored_features_give_the_same_run_and_encode_each_frame_once(
    workdir, pitvqa, tmp_path, monkeypatch
):
    decoded, decode = [], frames.decode_jpeg
    monkeypatch.setattr(frames, "decode_jpeg", lambda data: decoded.append(data) or decode(data))
    frozen = {"model__freeze_vision": True, "train__steps": 30, "train__log_every": 1}
    frozen |= {"optimizer__learning_rate": 1e-4, "data__workers": 0}
    kept, _ = pitvqa("train", *continuing(workdir, **frozen), "--workdir", tmp_path / "kept")
    # Each pass of scoring also looks at its frames, for blank ones: two on test, one on validation.
    assert len(decoded) - 3 * 7 == len(set(decoded)) == 4 * 24 + 7 + 7
    flags = continuing(workdir, data__keep_features=False, **frozen)
    anew, _ = pitvqa("train", *flags, "--workdir", tmp_path / "anew")
    losses = [[line["loss"] for line in history(tmp_path / name)] for name in ("kept", "anew")]
    np.testing.assert_allclose(*losses, rtol=2e-3)
    assert kept["exact_match"] == pytest.approx(anew["exact_match"], abs=0.03)
    assert not (tmp_path / "kept" / ".features").exists()
    np.testing.assert_array_equal(
        weights(tmp_path / "kept")["vision/cls"], weights(workdir)["vision/cls"]
    )


@pytest.mark.integration
def test_standardised_features_and_the_adapters_that_carry_their_norm(questions, pitvqa, tmp_path):
    settings = {"model__freeze_vision": True, "model__standardise_features": True}
    settings |= {"train__steps": 1, "train__eval_every": 0}
    pitvqa("train", *runs.flags("pitvqa", questions, tmp_path / "run", **settings))
    trained, records = read_trained(tmp_path / "run"), QuestionRecords(questions, "train")
    config = trained.description.model
    pictures = frames.Frames(records, np.arange(len(records)), config)
    pixels = np.stack([pictures.picture(index)["image"] for index in range(len(records))])
    encode = jax.jit(PitVqa(config).run, static_argnums=0)
    features = np.asarray(encode("encode_images", trained.params, pixels))
    np.testing.assert_allclose(features.mean((0, 1)), 0, atol=0.2)
    np.testing.assert_allclose(features.std((0, 1)), 1, atol=0.2)

    pitvqa("export", "--model", tmp_path / "run", "--format=adapters", "--out", tmp_path / "out")
    carried = open_tensors(tmp_path / "out")
    assert {n for n in carried if "vision/" in n} == {"vision/norm/scale", "vision/norm/bias"}


def test_a_full_disk_is_noticed_before_encoding(workdir, pitvqa, tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=10)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    flags = continuing(workdir, model__freeze_vision=True)
    assert "keep_features=False" in pitvqa("train", *flags, "--workdir", tmp_path, fails=True)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("adapters.mora_ranks", "6,3", "odd rank 3"),
        ("adapters.lora_ranks", "4,4,4", "has 3 ranks, and the decoder has 2 layers"),
        ("model.frozen_grounded_layers", 3, "must be from 0 to 2"),
        ("model.decoder_input", "residuals", "Did you mean 'residual'"),
        ("evaluation.best_by", "bleu", "Did you mean 'bleu_4'"),
        ("referral.coverage", 80, "Give a share"),
        ("referral.uncertainty", "max", "Choose from: confidence, entropy, max_entropy"),
    ],
)
def test_a_bad_setting_stops_the_run_before_it_starts(
    questions, pitvqa, tmp_path, key, value, message
):
    flags = runs.flags("pitvqa", questions, tmp_path / "run", **{key: value})
    assert message in pitvqa("train", *flags, fails=True)
    assert not (tmp_path / "run").exists()


def test_an_over_long_question_in_the_data_names_its_frame(questions, pitvqa, tmp_path):
    picture = next((questions.parent / "images").glob("*/00003.jpg"))
    row = {"image": str(picture), "question": "why " * 130, "answer": "No.", "split": "train"}
    (tmp_path / "long.jsonl").write_text(json.dumps(row))
    pitvqa("prepare", tmp_path / "long.jsonl", "--out", tmp_path / "records", "--workers", 1)
    message = pitvqa(
        "train", *runs.flags("pitvqa", tmp_path / "records", tmp_path / "run"), fails=True
    )
    assert "00003.jpg: The question 'why why" in message and "128 tokens" in message


@pytest.mark.parametrize("frozen", [False, True])
def test_the_blueprint_traces_without_data(frozen):
    objective, batch = objective_and_batch(
        load_config("pitvqa:demo", {"model.freeze_vision": frozen})
    )
    params = jax.eval_shape(objective.init, jax.random.key(0))
    loss, _ = jax.eval_shape(objective.loss, params, batch, jax.random.key(0))
    assert loss.shape == () and ("features" in batch) is frozen
