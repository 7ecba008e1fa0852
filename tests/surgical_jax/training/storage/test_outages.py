"""A failed request is never taken for a missing file, or for a damaged checkpoint."""

import asyncio
import contextlib
import errno
import itertools
import shutil
import types
from pathlib import Path

import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest

from input_pipeline.records.store import read_info
from surgical_jax.errors import UserError
from surgical_jax.storage import buckets
from surgical_jax.storage.files import write_json
from surgical_jax.storage.literal_paths import LiteralPath
from surgical_jax.training.storage import checkpoints
from surgical_jax.training.storage.bucket_checkpoints import BucketCheckpoints
from surgical_jax.training.storage.bucket_lease import Lease
from surgical_jax.weights.sources import find_file

pytestmark = pytest.mark.integration
RUN = "gs://bucket/run"


@pytest.fixture(autouse=True)
def _retries_do_not_wait(emulator, monkeypatch):
    no_wait = types.SimpleNamespace(sleep=lambda _: asyncio.sleep(0))
    monkeypatch.setattr("gcsfs.retry.asyncio", no_wait)


def weights(step):
    return {"kernel": jax.device_put(np.arange(2000, dtype=np.float32) + step)}


def shapes():
    return jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=x.sharding), weights(0)
    )


def restored_step(store):
    found = store.restore(shapes())
    np.testing.assert_array_equal(found.tree["kernel"], weights(found.step)["kernel"])
    return found.step


def save(store, step):
    store.save(step, weights(step))
    store.wait()


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def store(emulator, tmp_path):
    lease = Lease(RUN, UserError("In use"))
    opened = BucketCheckpoints(f"{RUN}/checkpoints", 2, tmp_path / "staging", lease)
    with lease.held(), contextlib.closing(opened):
        save(opened, 1)
        yield opened


@contextlib.contextmanager
def failing(emulator, status, first, count=10**9):
    """Fails `count` requests from number `first` on. Yields the list of those that it failed."""
    numbers, failed = itertools.count(), []

    def fault(method, target):
        if first <= next(numbers) < first + count:
            failed.append(f"{method} {target}")
            return status

    emulator.fault = fault
    try:
        yield failed
    finally:
        emulator.fault = None


@pytest.mark.parametrize("status", [401, 403, 429, 503])
def test_only_a_404_means_that_a_file_is_missing(status, emulator, bucket, tmp_path, caplog):
    (bucket / "there").write_text("content")
    readers = [
        lambda: buckets.download("gs://bucket", "there", tmp_path),
        lambda: buckets.names("gs://bucket"),
        lambda: buckets.remove("gs://bucket", "there"),
        lambda: read_info("gs://bucket/records", "clips"),
        lambda: find_file("gs://bucket/model", "config.json"),
    ]
    for read in readers:
        with failing(emulator, status, 0), pytest.raises(UserError, match="Cannot use gs://bucket"):
            read()
    assert "Traceback" not in caplog.text
    assert buckets.download("gs://bucket", "absent", tmp_path) is None
    with pytest.raises(UserError, match="has no records.json"):
        read_info("gs://bucket/records", "clips")
    assert buckets.download("gs://bucket", "there", tmp_path).read_text() == "content"


def test_a_large_file_goes_up_and_comes_back(emulator, tmp_path):
    content = np.random.default_rng(0).bytes(6 * 2**20)
    (tmp_path / "large").write_bytes(content)
    buckets.upload(tmp_path, "large", RUN)
    assert buckets.download(RUN, "large", tmp_path / "back").read_bytes() == content


@pytest.mark.parametrize("stride", [9, pytest.param(1, marks=pytest.mark.full)])
@pytest.mark.parametrize(("status", "count"), [(403, 2), (503, 10**9)])
def test_an_outage_during_a_resume_changes_nothing(
    status, count, stride, store, emulator, bucket, caplog
):
    save(store, 2)
    before, stopped = contents(bucket), 0
    for first in itertools.count(0, stride):
        with failing(emulator, status, first, count) as failed:
            try:
                assert restored_step(store) == 2
            except UserError as error:
                assert "Cannot use gs://" in str(error)
                stopped += 1
        if not failed:
            break
    assert stopped
    assert contents(bucket) == before
    assert "damaged" not in caplog.text


@pytest.mark.parametrize(
    ("count", "stride"),
    [(10**9, 23), *(pytest.param(count, 1, marks=pytest.mark.full) for count in (1, 2, 10**9))],
)
def test_a_save_that_meets_an_outage_is_whole_or_absent(count, stride, store, emulator, caplog):
    newest, stopped = 1, 0
    for step, first in enumerate(itertools.count(0, stride), start=2):
        allowed = {step}
        with failing(emulator, 403, first, count) as failed:
            try:
                save(store, step)
            except UserError:
                allowed.add(newest)
                stopped += 1
        newest = restored_step(store)
        assert newest in allowed, failed
        if not failed:
            break
    print(f"{step - 1} saves, of which {stopped} were stopped")
    assert stopped
    assert "is damaged" not in caplog.text


def test_a_short_outage_is_ridden_out(store, emulator):
    with failing(emulator, 503, 0, 3) as failed:
        save(store, 2)
    assert len(failed) == 3
    assert restored_step(store) == 2


def test_a_save_without_its_index_is_not_marked_whole(store, monkeypatch):
    """Orbax skips the index, with no error, if its listing of the shards comes back empty."""
    monkeypatch.setattr("etils.epath.gpath.PosixGPath.glob", lambda *_: iter(()))
    with pytest.raises(UserError, match="Earlier checkpoints are intact"):
        save(store, 2)
    assert store.newest == 1


def test_real_damage_falls_back_but_only_for_the_holder_of_the_lease(store, bucket, caplog):
    save(store, 2)
    folder, lock = bucket / "run" / "checkpoints" / "2", bucket / "run" / ".lock"
    (folder / "state" / "manifest.ocdbt").write_bytes(b"damage")
    ours = lock.read_bytes()
    lock.write_text("another run")
    with pytest.raises(UserError, match="lost its lock"):
        store.restore(shapes())
    assert store.newest == 2
    lock.write_bytes(ours)
    assert restored_step(store) == store.newest == 1
    assert "checkpoints/2 is damaged" in caplog.text


def test_a_checkpoint_that_one_host_uploaded_whole_still_resumes(store, bucket):
    """The layout of the first release, which gathered the state on the first host."""
    folder, arrays = bucket / "run" / "checkpoints" / "7", jax.device_get(weights(7))
    checksum = int(arrays["kernel"].view(np.uint32).sum(dtype=np.uint32))
    (folder / "state").mkdir(parents=True)
    writer = ocp.StandardCheckpointHandler()
    writer.save(LiteralPath(folder / "state"), args=ocp.args.StandardSave(arrays))
    writer.finalize(LiteralPath(folder / "state"))
    write_json(folder / "notes" / "metadata", {"format_version": 1, "checksum": checksum})
    (folder / "commit_success.txt").touch()
    assert restored_step(store) == 7


def test_a_step_can_be_saved_again_after_its_folder_was_deleted(store, bucket):
    shutil.rmtree(bucket / "run" / "checkpoints")
    save(store, 1)
    assert restored_step(store) == 1


def test_a_lease_survives_a_lost_reply_and_an_outage_at_the_end(emulator, bucket):
    lease = Lease(RUN, UserError("In use"))

    def written_but_unanswered(method, _):
        if method == "POST":
            (bucket / "run").mkdir()
            (bucket / "run" / ".lock").write_bytes(lease._holder)
            emulator.fault = None
            return 503

    emulator.fault = written_but_unanswered
    with lease.held():
        lease.confirm()
        emulator.fault = lambda *_: 503
    assert (bucket / "run" / ".lock").exists()


@pytest.mark.parametrize("lasting", [False, True])
def test_an_outage_of_a_shared_disk_is_no_damage(lasting, tmp_path, monkeypatch):
    with contextlib.closing(checkpoints.FolderCheckpoints(tmp_path / "disk", 2)) as store:
        for step in (1, 2):
            save(store, step)
        failures, real_open = itertools.count(), Path.open

        def stale_open(path, *args, **options):
            if "/disk/2/" in str(path) and (lasting or not next(failures)):
                raise OSError(errno.ESTALE, "Stale file handle", str(path))
            return real_open(path, *args, **options)

        with monkeypatch.context() as outage:
            outage.setattr(Path, "open", stale_open)
            if lasting:
                with pytest.raises(UserError, match="Stale file handle"):
                    store.restore(shapes())
            else:
                assert restored_step(store) == 2
        assert restored_step(store) == 2
