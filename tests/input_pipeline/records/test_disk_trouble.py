import os

import numpy as np
import pytest

from input_pipeline.records import writer
from input_pipeline.records.store import Records
from surgical_jax.errors import UserError
from surgical_jax.storage.files import WriteError
from tests.support.full_disk import files_limited_to


def produce(seed):
    rng = np.random.default_rng(seed)
    for _ in range(20):
        yield "train", {"operation": rng.bytes(200).hex(), "picture": rng.bytes(10_000)}


def write(out, seed, **options):
    fields = {"operation": "text", "picture": "bytes"}
    writer.write_records(
        out, kind="clips", fields=fields, jobs=[seed], produce=produce, settings={}, **options
    )


def holds(out, seed):
    return list(Records(out, "clips", "train")) == [record for _, record in produce(seed)]


@pytest.mark.parametrize("stage", ["_run_job", "_publish"])
def test_a_full_disk_is_named_keeps_the_old_records_and_resumes(tmp_path, monkeypatch, stage):
    write(tmp_path, 1)
    work = getattr(writer, stage)

    def on_a_full_disk(*arguments):
        with files_limited_to(50_000):
            work(*arguments)

    with monkeypatch.context() as patch, pytest.raises(WriteError, match=f"write {tmp_path}"):
        patch.setattr(writer, stage, on_a_full_disk)
        write(tmp_path, 2, overwrite=True)
    assert holds(tmp_path, 1)
    write(tmp_path, 2, overwrite=True)
    assert holds(tmp_path, 2) and not list(tmp_path.glob(".*"))


@pytest.mark.parametrize("kept", [0, 100, 90_000])
def test_records_cut_short_while_in_use_are_named_and_can_be_restored(tmp_path, kept):
    write(tmp_path, 1)
    records = Records(tmp_path, "clips", "train")
    assert records[0]
    (shard,) = tmp_path.glob("*.array_record-*")
    whole = shard.read_bytes()
    os.truncate(shard, kept)
    with pytest.raises(UserError, match=f"{shard.name} is missing or damaged"):
        records[15]
    shard.write_bytes(whole)
    assert holds(tmp_path, 1)
