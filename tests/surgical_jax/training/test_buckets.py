import shutil
import threading

import pytest

import vidlpro_jax
from surgical_jax.errors import UserError
from surgical_jax.training import workdir
from tests import buckets, runs
from tests.toy_task import stop_at, train

RUN = "gs://bucket/run"


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    buckets.install(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(workdir, "LEASE_SECONDS", 0.3)
    return tmp_path / "bucket"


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


def test_a_lease_that_is_being_renewed_is_respected(bucket, tmp_path):
    other = workdir.BucketWorkdir(RUN)
    other.local, holding, done = tmp_path / "other machine", threading.Event(), threading.Event()

    def hold():
        with other.locked():
            holding.set()
            done.wait(60)

    thread = threading.Thread(target=hold)
    thread.start()
    holding.wait(60)
    try:
        with pytest.raises(UserError, match="Another run is using gs://bucket/run"):
            train(RUN)
    finally:
        done.set()
        thread.join()


def test_records_and_models_in_a_bucket(bucket, tiny_run):
    records, reference = tiny_run("vidlpro")
    shutil.copytree(records, bucket / "records")
    assert runs.train_here("vidlpro", runs.flags("vidlpro", "gs://bucket/records", RUN)) == 0
    assert vidlpro_jax.load(RUN).fingerprint == vidlpro_jax.load(reference).fingerprint
