"""Writes a records folder in parallel, and resumes after a kill.

Each job streams its records into shards of its own, so memory stays flat and the content does not
depend on the number of workers. A finished job leaves a receipt, and is not run again.
"""

import collections
import contextlib
import dataclasses
import functools
import hashlib
import json
import logging
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from array_record.python.array_record_module import ArrayRecordWriter
from tqdm import tqdm

from input_pipeline.records import store
from input_pipeline.records.splits import SPLITS
from input_pipeline.records.store import Fields, Record, RecordsInfo
from surgical_jax.errors import UserError
from surgical_jax.jobs.workers import map_jobs
from surgical_jax.media.reader_version import READER_VERSION, was_misread
from surgical_jax.storage.buckets import is_bucket
from surgical_jax.storage.files import (
    PathLike,
    exclusive,
    read_json,
    refuse_existing,
    whole_file,
    write_json,
    writing_to,
)
from surgical_jax.storage.permissions import pass_on_mode, protect

logger = logging.getLogger(__name__)
Job = TypeVar("Job")


@dataclasses.dataclass(frozen=True)
class Skipped:
    source: str
    reason: str


Produce = Callable[[Job], Iterable[tuple[str, Record] | Skipped]]
Summarize = Callable[[Iterator[tuple[str, Record]], Sequence[Mapping[str, str]]], Mapping[str, Any]]


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode(errors="replace")).hexdigest()[:32]


def _run_job(produce: Produce, fields: Fields, draft: Path, task: tuple[str, Any]) -> None:
    name, job = task
    light_fields = [field for field, kind in fields.items() if not kind.startswith("bytes")]
    counts: collections.Counter[str] = collections.Counter()
    hashes: dict[str, Any] = collections.defaultdict(hashlib.sha256)
    shards, texts, skipped = {}, {}, []
    with contextlib.ExitStack() as stack:
        for item in produce(job):
            if isinstance(item, Skipped):
                skipped.append(dataclasses.asdict(item))
                continue
            split, record = item
            if split not in shards:
                shard = stack.enter_context(whole_file(draft / f"{name}.{split}"))
                # JPEG does not compress further.
                writer = ArrayRecordWriter(
                    str(shard), "group_size:1,uncompressed,max_parallelism:1"
                )
                shards[split] = stack.enter_context(contextlib.closing(writer))
                lines = stack.enter_context(whole_file(draft / f"{name}.{split}.jsonl"))
                texts[split] = stack.enter_context(lines.open("w"))
            data = store.serialize(record, fields)
            shards[split].write(data)
            texts[split].write(json.dumps({field: record[field] for field in light_fields}) + "\n")
            hashes[split].update(data)
            counts[split] += 1
    digests = {split: digest.hexdigest() for split, digest in hashes.items()}
    receipt = {"counts": counts, "hashes": digests, "skipped": skipped}
    write_json(draft / f"{name}.json", receipt | {"reader_version": READER_VERSION})


def _is_done(draft: Path, name: str, videos: Iterable[PathLike]) -> bool:
    try:
        receipt = read_json(draft / f"{name}.json")
    except UserError:
        return False
    if any(was_misread(video, receipt.get("reader_version", 1)) for video in videos):
        return False
    return all((draft / f"{name}.{split}").exists() for split in receipt["counts"])


def _write_tfds_metadata(folder: Path, info: RecordsInfo, sizes: Mapping[str, int]) -> None:
    import tensorflow_datasets as tfds

    def feature(kind: str) -> Any:
        if kind == "text":
            return tfds.features.Text()
        dtype = np.int64 if kind.startswith("int") else np.str_
        return tfds.features.Tensor(shape=(None,) if kind.endswith("[]") else (), dtype=dtype)

    identity = tfds.core.DatasetIdentity(
        name=info.kind, version=tfds.core.Version("1.0.0"), data_dir=str(folder), module_name=""
    )
    features = tfds.features.FeaturesDict({name: feature(k) for name, k in info.fields.items()})
    dataset = tfds.core.DatasetInfo(builder=identity, features=features)
    dataset.set_file_format("array_record")
    splits = [
        tfds.core.SplitInfo(name=split, shard_lengths=lengths, num_bytes=sizes[split])
        for split, lengths in info.shard_lengths.items()
    ]
    dataset.set_splits(tfds.core.SplitDict(splits))
    dataset.write_to_directory(folder)


def _texts(draft: Path, split: str, names: Iterable[str]) -> Iterator[str]:
    for name in names:
        with (draft / f"{name}.{split}.jsonl").open() as lines:
            yield from lines


def _publish(out: Path, info: RecordsInfo, parts: Mapping[str, Sequence[str]]) -> None:
    """records.json goes first and comes back last, so no reader sees half of the records.

    All that needs space is written before that, so a full disk leaves earlier records whole.
    """
    draft = out / store.UNFINISHED_FOLDER
    staged = draft / "staged"
    shutil.rmtree(staged, ignore_errors=True)
    staged.mkdir()
    sizes = {}
    for split, names in parts.items():
        writer = ArrayRecordWriter(
            str(staged / store.texts_name(info.kind, split)), "group_size:32"
        )
        with contextlib.closing(writer):
            for line in _texts(draft, split, names):
                writer.write(line.encode())
        sizes[split] = sum((draft / f"{name}.{split}").stat().st_size for name in names)
    _write_tfds_metadata(staged, info, sizes)
    stored = {"format_version": store.FORMAT_VERSION, **dataclasses.asdict(info)}
    write_json(staged / store.INFO_FILE, stored)

    for earlier in out.iterdir():
        pass_on_mode(earlier)
    (out / store.INFO_FILE).unlink(missing_ok=True)
    for split in SPLITS:
        for stale in out.glob(f"{info.kind}-{split}.array_record-*-of-*"):
            stale.unlink()
        (out / store.texts_name(info.kind, split)).unlink(missing_ok=True)
    for split, names in parts.items():
        for index, name in enumerate(names):
            shard = out / store.shard_name(info.kind, split, index, len(names))
            protect(draft / f"{name}.{split}", shard)
            (draft / f"{name}.{split}").replace(shard)
    for file in sorted(staged.iterdir(), key=lambda file: file.name == store.INFO_FILE):
        protect(file, out / file.name)
        file.replace(out / file.name)


@contextlib.contextmanager
def only_writer(draft: Path) -> Iterator[None]:
    busy = f"Another command is writing to {draft.parent}. Wait for it."
    with writing_to(draft.parent), exclusive(draft / "lock", busy):
        yield


def _already_written(
    out: Path, kind: str, plan: str, overwrite: bool, videos: Iterable[PathLike]
) -> RecordsInfo | None:
    if out.is_file():
        raise UserError(f"{out} is a file. Name a folder for the records.")
    if (out / store.INFO_FILE).exists():
        info = None
        with contextlib.suppress(UserError):
            info = store.read_info(out, kind)
        if info and not overwrite and info.plan in (plan, _digest(plan, READER_VERSION)):
            # A plan without the reader's version comes from the first reader.
            for video in filter(was_misread, videos if info.plan == plan else ()):
                raise UserError(
                    f"{out} was made by an earlier release, which misread {video}. Pass "
                    "--overwrite to make the records again."
                )
            return info
        refuse_existing(out, overwrite)
    elif not (out / store.UNFINISHED_FOLDER).exists() and any(
        file.name != "lost+found" for file in out.glob("[!.]*")
    ):
        refuse_existing(out, overwrite)
    return None


def write_records(
    out: PathLike,
    *,
    kind: str,
    fields: Fields,
    jobs: Sequence[Job],
    produce: Produce[Job],
    settings: Mapping[str, Any],
    workers: int = 1,
    scheduler: str | None = None,
    synthetic: bool = False,
    overwrite: bool = False,
    skipped: Iterable[Skipped] = (),
    summarize: Summarize | None = None,
    job_size: Callable[[Job], int] = lambda job: 1,
    unit: str = "file",
    videos_of: Callable[[Job], Iterable[PathLike]] = lambda job: (),
) -> RecordsInfo:
    """Runs `produce(job)`, which yields (split, record) or Skipped, for every job.

    `produce` must be picklable, and `fields` must include the text `operation`. A job is
    recognised by its repr and `settings`, so it should hold the `file_stamp` of what it reads. It
    becomes one shard: aim at a video, or at some hundred pictures. `summarize` sees every (split,
    record without pictures) and all that was skipped, and returns the info's `extra`. The same call
    again does nothing, unless the release that did the work misread
    one of `videos_of(job)`.
    """
    if is_bucket(out):
        raise UserError(f"Records are written to a local folder. Then copy that to {out}.")
    out = Path(out).absolute()
    draft, skipped = out / store.UNFINISHED_FOLDER, list(skipped)
    seen: collections.Counter[str] = collections.Counter()
    tasks = {}
    for job in jobs:
        digest = _digest(store.FORMAT_VERSION, fields, settings, job)
        seen[digest] += 1
        tasks[f"{digest}-{seen[digest]}"] = job
    plan = _digest(list(tasks), skipped, synthetic)
    videos = (video for job in jobs for video in videos_of(job))
    if finished := _already_written(out, kind, plan, overwrite, videos):
        logger.info("%s already holds these records.", out)
        return finished

    with only_writer(draft):
        todo = [(n, job) for n, job in tasks.items() if not _is_done(draft, n, videos_of(job))]
        total = sum(map(job_size, jobs))
        done = total - sum(job_size(job) for _, job in todo)
        if len(todo) < len(tasks):
            logger.info("Resuming: %d of %d %ss are done.", done, total, unit)
        run = functools.partial(_run_job, produce, dict(fields), draft)
        results = map_jobs(run, todo, workers=min(workers, len(todo)), scheduler=scheduler)
        with tqdm(total=total, initial=done, unit=unit, desc="Preparing", disable=None) as bar:
            for _, (_, job) in zip(results, todo, strict=True):
                bar.update(job_size(job))

        receipts = {name: read_json(draft / f"{name}.json") for name in tasks}
        reasons = [dataclasses.asdict(item) for item in skipped]
        reasons += [item for receipt in receipts.values() for item in receipt["skipped"]]
        parts = {s: [name for name in tasks if s in receipts[name]["counts"]] for s in SPLITS}
        parts = {split: names for split, names in parts.items() if names}
        if not parts:
            shutil.rmtree(draft)
            with contextlib.suppress(OSError):
                out.rmdir()
            raise UserError(f"Nothing was usable.\n{describe_skipped(reasons)}".strip())

        def scan(*splits: str) -> Iterator[tuple[str, Record]]:
            for split in splits:
                yield from (
                    (split, json.loads(line)) for line in _texts(draft, split, parts[split])
                )

        info = RecordsInfo(
            kind=kind,
            fields=dict(fields),
            fingerprint=_digest({s: [receipts[n]["hashes"][s] for n in parts[s]] for s in parts}),
            shard_lengths={s: [receipts[n]["counts"][s] for n in parts[s]] for s in parts},
            operations={s: sorted({record["operation"] for _, record in scan(s)}) for s in parts},
            synthetic=synthetic,
            settings=dict(settings),
            extra=dict(summarize(scan(*parts), reasons)) if summarize else {},
            skipped=reasons,
            plan=_digest(plan, READER_VERSION),
        )
        _publish(out, info, parts)
    shutil.rmtree(draft, ignore_errors=True)
    return store.read_info(out, kind)


def describe_skipped(skipped: Sequence[Mapping[str, str]], most: int = 10) -> str:
    """A line for each of the first reasons, for a command's summary."""
    lines = [
        f"  {item['reason']}"
        if item["source"] in item["reason"]
        else f"  {item['source']}: {item['reason']}"
        for item in skipped[:most]
    ]
    more = [f"  and {len(skipped) - most:,} more"] if len(skipped) > most else []
    return "\n".join([f"Skipped {len(skipped):,}:", *lines, *more]) if skipped else ""
