import json
import os
import resource
import shutil
import signal
import threading

import jax
import numpy as np
import pytest

from surgical_jax.errors import StoppedError, UserError
from tests.support.runs import logged, losses, results, weights
from tests.support.toy_task import ToyTask, acting_at, stop_at, train


def saved_steps(workdir):
    return sorted(int(p.name) for p in (workdir / "checkpoints").iterdir() if p.name.isdigit())


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("toy")
    train(workdir)
    return workdir


def test_a_finished_workdir(undisturbed):
    assert [line["step"] for line in logged(undisturbed)] == [1, 2, 3, 4, 5, 6]
    assert {"loss", "learning_rate", "rows_per_second", "data_wait"} <= logged(undisturbed)[
        0
    ].keys()
    assert ["validation_size" in line for line in logged(undisturbed)] == [False, True] * 3
    assert losses(undisturbed)[-1] < losses(undisturbed)[0]
    assert saved_steps(undisturbed) == [4, 6]
    assert weights(undisturbed)["fixed/kernel"] == np.eye(64, dtype=np.float32).tobytes()
    assert (
        json.loads((undisturbed / "config.json").read_text())["versions"]["jax"] == jax.__version__
    )
    assert list((undisturbed / "tensorboard").glob("events.*"))


def test_a_finished_run_is_left_alone(undisturbed):
    written = (undisturbed / "model" / "model.safetensors").stat().st_mtime_ns
    assert train(undisturbed).results == results(undisturbed)
    assert (undisturbed / "model" / "model.safetensors").stat().st_mtime_ns == written


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_saves_and_the_run_resumes_exactly(number, undisturbed, tmp_path):
    stop_at(tmp_path, 3, number)
    assert saved_steps(tmp_path) == [2, 3]
    with (tmp_path / "metrics.jsonl").open("a") as file:
        file.write('{"step": 4, "loss": 1.0}\n{"step": 5, "lo')
    train(tmp_path, train__checkpoint_every=5)
    assert weights(tmp_path) == weights(undisturbed)
    assert losses(tmp_path) == losses(undisturbed)


def largest_file(folder):
    return max(
        (path for path in folder.rglob("*") if path.is_file()), key=lambda p: p.stat().st_size
    )


def flip_bits(folder):
    content = bytearray(largest_file(folder).read_bytes())
    for offset in range(1000, len(content), 5000):
        content[offset] ^= 1
    largest_file(folder).write_bytes(content)


def alter_checksum(folder):
    path = folder / "notes" / "metadata"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"checksum": 0}))


@pytest.mark.parametrize(
    "damage",
    [
        flip_bits,
        alter_checksum,
        lambda folder: largest_file(folder).unlink(),
        lambda folder: [path.write_bytes(b"") for path in folder.rglob("*") if path.is_file()],
    ],
)
def test_a_damaged_checkpoint_falls_back(damage, undisturbed, tmp_path, caplog):
    stop_at(tmp_path, 4)
    damage(tmp_path / "checkpoints" / "4")
    train(tmp_path)
    assert "Falling back to the checkpoint of step 2" in caplog.text
    assert weights(tmp_path) == weights(undisturbed)
    assert len(list(tmp_path.glob("checkpoints/damaged-4-*"))) == 1


def test_with_no_intact_checkpoint_nothing_is_overwritten(tmp_path):
    stop_at(tmp_path, 1)
    flip_bits(tmp_path / "checkpoints" / "1")
    with pytest.raises(UserError, match="No checkpoint .* can be read"):
        train(tmp_path)
    assert saved_steps(tmp_path) == [1]


def test_a_failed_write_damages_nothing(undisturbed, tmp_path):
    stop_at(tmp_path, 2, train__keep_checkpoints=1)
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    full_disk = acting_at(4, lambda _: resource.setrlimit(resource.RLIMIT_FSIZE, (8000, usual[1])))
    try:
        with pytest.raises(UserError, match="Could not save a checkpoint"):
            train(tmp_path, full_disk, train__keep_checkpoints=1)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert saved_steps(tmp_path) == [2]
    train(tmp_path)
    assert weights(tmp_path) == weights(undisturbed)


@pytest.mark.parametrize("log_every", [1, 100])
def test_a_non_finite_loss_leaves_the_last_good_checkpoint(log_every, undisturbed, tmp_path):
    with pytest.raises(UserError, match="loss is not finite at step 3. The checkpoint of step 2"):
        train(tmp_path, acting_at(3, lambda x: x.fill(np.nan)), train__log_every=log_every)
    assert saved_steps(tmp_path) == [2]
    assert not (tmp_path / "model").exists()
    train(tmp_path)
    assert weights(tmp_path) == weights(undisturbed)


def test_a_workdir_in_use_is_refused(tmp_path):
    refusals = []

    def second_run():
        with pytest.raises(UserError, match="Another run is using") as refusal:
            train(tmp_path)
        refusals.append(refusal)

    def meanwhile(_):
        thread = threading.Thread(target=second_run)
        thread.start()
        thread.join()

    train(tmp_path, acting_at(2, meanwhile))
    assert refusals


def test_changes_are_named(undisturbed):
    with pytest.raises(UserError, match="seed was 0 and is now 1"):
        train(undisturbed, seed=1)
    with pytest.raises(UserError, match="train.steps was 6 and is now 3"):
        train(undisturbed, train__steps=3)
    with pytest.raises(UserError, match="records have changed"):
        train(undisturbed, type("Task", (ToyTask,), {"data_fingerprint": "second"}))


def test_a_run_can_be_lengthened(tmp_path, caplog):
    train(tmp_path, train__steps=2)
    assert train(tmp_path, train__steps=3).results == {"step": 3, "lines": 3}
    assert "train.steps was 2 and is now 3" in caplog.text


def test_the_users_own_files_are_not_overwritten(tmp_path):
    (tmp_path / "results.json").write_text("mine")
    with pytest.raises(UserError, match="not from a training run"):
        train(tmp_path)
    assert (tmp_path / "results.json").read_text() == "mine"


def test_the_best_weights_become_the_bundle_across_a_resume(tmp_path):
    seen = []

    def peaking(base):
        class Task(base):
            best_by = "validation_score"

            def evaluate(self, params, placement):
                seen.append(np.asarray(params["up"]["kernel"]).tobytes())
                return {"validation_score": [0.1, 0.9, 0.5][len(seen) - 1]}

        return Task

    with pytest.raises(StoppedError):
        train(tmp_path, peaking(acting_at(5, lambda _: os.kill(os.getpid(), signal.SIGTERM))))
    assert train(tmp_path, peaking(ToyTask)).results["step"] == 4
    assert weights(tmp_path)["up/kernel"] == seen[1] != seen[2]


def test_accumulated_micro_batches_leave_the_loss_unchanged(undisturbed, tmp_path):
    train(tmp_path, train__micro_batches=4)
    assert losses(tmp_path) == pytest.approx(losses(undisturbed), rel=1e-5)


def test_running_out_of_memory_gives_advice(tmp_path):
    def exhaust(_):
        jax.numpy.ones((2**25, 2**25)).block_until_ready()

    with pytest.raises(UserError, match="(?s)out of device memory.*remat=True.*micro_batches=2"):
        train(tmp_path, acting_at(1, exhaust))


def test_a_run_without_its_checkpoints_is_not_trained_over(tmp_path):
    train(tmp_path)
    shutil.rmtree(tmp_path / "checkpoints")
    with pytest.raises(UserError, match="no checkpoint to go on from"):
        train(tmp_path, train__steps=9)
    assert results(tmp_path)["step"] == 6

    shutil.rmtree(tmp_path / "model")
    (tmp_path / "best-checkpoint" / "2").mkdir(parents=True)
    with pytest.raises(UserError, match="a different run"):
        train(tmp_path, seed=5)
