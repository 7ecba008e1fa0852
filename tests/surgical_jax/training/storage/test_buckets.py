import contextlib
import shutil
import time

import pytest

import vidlpro_jax
from surgical_jax.errors import UserError
from surgical_jax.training.storage import bucket_lease, workdir
from tests.support import runs
from tests.support.toy_task import acting_at, stop_at, train

pytestmark = pytest.mark.integration
RUN = "gs://bucket/run"


def test_a_run_resumes_on_another_machine_past_a_killed_upload(bucket, tmp_path):
    stop_at(RUN, 5)
    shutil.rmtree(tmp_path / "cache")
    (bucket / "run" / "checkpoints" / "5" / "commit_success.txt").unlink()
    (bucket / "run" / ".lock").write_text("left by a killed run")
    with pytest.raises(UserError, match="seed was 0"):
        train(RUN, seed=1)
    seen = train(RUN)
    train(tmp_path / "local")
    assert runs.weights(bucket / "run") == runs.weights(tmp_path / "local")
    assert runs.losses(bucket / "run") == runs.losses(tmp_path / "local")
    assert runs.results(bucket / "run") == seen.results
    assert sorted(path.name for path in (bucket / "run" / "checkpoints").iterdir())[-1] == "6"
    assert not (bucket / "run" / "checkpoints" / "2").exists()
    assert "already finished" in train(RUN).summary


def test_a_lease_that_is_being_renewed_is_respected(bucket, tmp_path, monkeypatch):
    lock = bucket / "run" / ".lock"

    def until_renewed(_):
        """In place of a fixed wait, which a busy machine could make the holder miss."""
        seen, deadline = lock.read_bytes(), time.monotonic() + 60
        while lock.read_bytes() == seen and time.monotonic() < deadline:
            time.sleep(0.005)

    monkeypatch.setattr(bucket_lease, "RENEW_SECONDS", 0.05)
    monkeypatch.setattr(bucket_lease.Lease, "_watch", until_renewed)
    other = workdir.BucketWorkdir(RUN)
    other.local = tmp_path / "other machine"
    with other.locked(), pytest.raises(UserError, match="Another run is using gs://bucket/run"):
        train(RUN)
    assert not lock.exists()


def test_a_holder_that_was_cut_off_leaves_the_new_lease_alone(bucket):
    first, second = (bucket_lease.Lease(RUN, UserError("In use")) for _ in range(2))
    with contextlib.ExitStack() as cut_off:
        cut_off.enter_context(first.held())
        with second.held():
            first._renew()
            with pytest.raises(UserError, match="lost its lock on gs://bucket/run"):
                first.confirm()
            cut_off.close()
            second.confirm()


@pytest.mark.parametrize("best_by", [None, "validation_size"])
def test_a_run_that_lost_its_lease_writes_nothing(best_by, bucket):
    def contents():
        return {path: path.read_bytes() for path in bucket.rglob("*") if path.is_file()}

    def take_over(_):
        (bucket / "run" / ".lock").write_text("another run")
        before.update(contents())

    before, task = {}, acting_at(1, take_over)
    task.best_by = best_by
    with pytest.raises(UserError, match="lost its lock"):
        train(RUN, task)
    assert contents() == before


def test_records_and_models_in_a_bucket(bucket, tiny_run):
    records, reference = tiny_run("vidlpro")
    shutil.copytree(records, bucket / "records")
    assert runs.train_here("vidlpro", runs.flags("vidlpro", "gs://bucket/records", RUN)) == 0
    assert vidlpro_jax.load(RUN).fingerprint == vidlpro_jax.load(reference).fingerprint


@pytest.mark.full
def test_two_hosts_write_their_own_shards_and_one_host_resumes(bucket, tiny_run):
    records, reference = tiny_run("vidlpro")
    runs.launch(runs.flags("vidlpro", records, RUN, mesh__data=1, mesh__fsdp=-1), hosts=2)
    saved = bucket / "run" / "checkpoints"
    assert {path.name for path in saved.glob("4/state/ocdbt.*")} == {
        "ocdbt.process_0",
        "ocdbt.process_1",
    }
    shutil.rmtree(saved / "8")
    (bucket / "run" / "results.json").unlink()
    first_half = runs.logged(bucket / "run")[:4]
    assert runs.train_here("vidlpro", runs.flags("vidlpro", records, RUN)) == 0
    assert runs.logged(bucket / "run")[:4] == first_half  # Their timings show that they stayed.
    assert runs.losses(bucket / "run") == pytest.approx(runs.losses(reference), rel=1e-4)
