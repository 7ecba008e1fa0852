import concurrent.futures
import fcntl
import json
import pickle
import shutil

import pytest

from input_pipeline.records.store import Records, read_info
from input_pipeline.records.writer import Skipped, write_records
from surgical_jax.errors import UserError

FIELDS = {"operation": "text", "n": "int", "pictures": "bytes[]", "words": "text[]"}


def record(job, n):
    return {"operation": f"é{job}", "n": n - 2**40, "pictures": [b"\xff\0"] * n, "words": ["a"] * n}


def produce(job):
    if job < 0:
        yield Skipped(f"file{job}", "broken")
    yield from (("test" if job == 2 else "train", record(job, n)) for n in range(job))


def write(out, jobs=(3, -1, 2, 1), **options):
    options = {"produce": produce, "settings": {}} | options
    return write_records(out, kind="clips", fields=FIELDS, jobs=jobs, **options)


def test_records_read_back_in_order_from_threads_and_after_pickling(tmp_path):
    info = write(tmp_path)
    assert info.counts == {"train": 4, "test": 2}
    assert info.operations == {"train": ["é1", "é3"], "test": ["é2"]}
    assert info.skipped == [{"source": "file-1", "reason": "broken"}]
    records = pickle.loads(pickle.dumps(Records(tmp_path, "clips", "train")))
    expected = [record(3, 0), record(3, 1), record(3, 2), record(1, 0)]
    assert list(records) == expected
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert list(pool.map(records.__getitem__, [0, 1, 2, -1] * 20)) == expected * 20
    for each in expected:
        del each["pictures"]
    assert list(records.scan()) == [records.without_pictures(i) for i in range(4)] == expected


def test_tfds_reads_the_folder(tmp_path):
    import tensorflow_datasets as tfds

    write(tmp_path)
    source = tfds.builder_from_directory(tmp_path).as_data_source(split="train")
    assert len(source) == 4
    assert list(source[2]["pictures"]) == [b"\xff\0"] * 2
    assert source[3]["operation"].decode() == "é1"


def test_the_fingerprint_follows_the_content_and_not_the_place(tmp_path):
    first = write(tmp_path / "a").fingerprint
    assert write(tmp_path / "b").fingerprint == first
    assert write(tmp_path / "c", jobs=(1, 2, 3)).fingerprint != first


def test_an_interrupted_run_is_unreadable_and_resumes_with_the_unfinished_jobs(tmp_path):
    ran = []

    def stop_in_job_two(job):
        ran.append(job)
        yield from produce(job)
        if ran == [3, -1, 2]:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write(tmp_path / "a", produce=stop_in_job_two)
    with pytest.raises(UserError, match="unfinished"):
        read_info(tmp_path / "a", "clips")
    assert write(tmp_path / "a", produce=stop_in_job_two) == write(tmp_path / "whole")
    write(tmp_path / "a", produce=stop_in_job_two)
    assert ran == [3, -1, 2, 2, 1]


def test_overwriting_needs_consent_and_spares_other_files(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(UserError, match="--overwrite"):
        write(tmp_path)
    write(tmp_path, overwrite=True)
    assert Records(tmp_path, "clips", "train")[0] == record(3, 0)
    with pytest.raises(UserError, match="--overwrite"):
        write(tmp_path, jobs=[5, 4])
    with pytest.raises(UserError, match="Nothing was usable(.|\n)*file-1: broken"):
        write(tmp_path, jobs=[-1], overwrite=True)
    assert Records(tmp_path, "clips", "test")[0] == record(2, 0)
    write(tmp_path, jobs=[5, 4], overwrite=True)
    assert Records(tmp_path, "clips", "train")[0] == record(5, 0)
    assert (tmp_path / "notes.txt").read_text() == "mine"
    assert not list(tmp_path.glob("clips-test*"))


def test_two_writers_do_not_share_a_folder(tmp_path):
    (tmp_path / ".unfinished").mkdir()
    with (tmp_path / ".unfinished/lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with pytest.raises(UserError, match="Another command"):
            write(tmp_path)


def test_wrong_records_are_explained(tmp_path):
    write(tmp_path / "a")
    with pytest.raises(UserError, match="does not exist.*vidlpro prepare"):
        read_info(tmp_path / "absent", "clips")
    with pytest.raises(UserError, match="holds clips.*pitvqa prepare"):
        read_info(tmp_path / "a", "questions")
    with pytest.raises(UserError, match="no validation split. It has: train, test"):
        Records(tmp_path / "a", "clips", "validation")
    copy = shutil.copytree(tmp_path / "a", tmp_path / "copy")
    (copy / "clips-train.array_record-00000-of-00002").unlink()
    (copy / "clips-train.array_record-00001-of-00002").write_bytes(b"cut")
    for index in (0, 3):
        with pytest.raises(UserError, match="missing or damaged"):
            Records(copy, "clips", "train")[index]
    (copy / "records.json").write_text(json.dumps({"format_version": 2}))
    with pytest.raises(UserError, match="Upgrade"):
        read_info(copy, "clips")
