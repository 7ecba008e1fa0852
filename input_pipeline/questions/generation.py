"""Annotation tables -> a question manifest, as the PitVQA++ paper builds its dataset."""

import collections
import dataclasses
import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from input_pipeline.questions.frames import (
    MIN_SHARPNESS,
    FrameJob,
    extract_frames,
    frame_name,
    match_videos,
)
from input_pipeline.questions.pairs import (
    WORDING_COLUMNS,
    WORDING_SEPARATOR,
    Pair,
    Wordings,
    group_references,
)
from input_pipeline.questions.premises import draw_for
from input_pipeline.questions.procedure import (
    Procedure,
    absent_pairs,
    frame_pairs,
    frame_wordings,
    load_procedure,
)
from input_pipeline.questions.tables import Second, find_tables, operation_name, read_seconds
from input_pipeline.records.splits import SPLITS, draw_splits, read_split
from input_pipeline.records.writer import Skipped, describe_skipped
from surgical_jax.errors import UserError
from surgical_jax.jobs.workers import map_jobs
from surgical_jax.storage.files import (
    PathLike,
    refuse_existing,
    whole_directory,
    write_json_lines,
)
from surgical_jax.tables.reader import read_table, write_csv

logger = logging.getLogger(__name__)

_COLUMNS = ("image", *Pair._fields, "operation", "split")
Operations = Mapping[str, list[Second]]


def generate_questions(
    tables: PathLike,
    out: PathLike,
    *,
    procedure: PathLike = "pituitary",
    images: PathLike | None = None,
    videos: PathLike | None = None,
    min_sharpness: float = MIN_SHARPNESS,
    workers: int = 1,
    scheduler: str | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Writes the manifest `out`, and returns its counts.

    It points at `images`/video_02/00123.png (by default in `images` beside it), or with `videos`
    at frames that are written to `frames_folder(out)`.
    """
    out, rules = Path(out).absolute(), load_procedure(procedure)
    if out.suffix.lower() not in (".jsonl", ".csv") or out.is_dir():
        raise UserError(f"Cannot write a manifest to {out}. Name a .jsonl or .csv file.")
    if not 0 <= min_sharpness <= 1:
        raise UserError(f"--min_sharpness is {min_sharpness}. Give a number from 0 to 1.")
    refuse_existing(out, overwrite)
    skipped: list[Skipped] = []
    operations = _read_operations(Path(tables), rules, skipped)
    dropped: collections.Counter[str] = collections.Counter()
    if videos is None:
        folder, suffix = Path(images or out.parent / "images"), ".png"
    else:
        folder, suffix = frames_folder(out) / "kept", ".jpg"
        with whole_directory(frames_folder(out), overwrite) as draft:
            jobs = _frame_jobs(operations, videos, draft, rules, min_sharpness, skipped)
            results = map_jobs(extract_frames, jobs.values(), workers=workers, scheduler=scheduler)
            operations, faults = _sort_out(jobs, results, skipped)
            dropped.update(fault["reason"] for fault in faults)
            _require_some(operations, skipped, dropped)
            write_csv(draft / "dropped.csv", ("operation", "time", "reason", "image"), faults)
    splits = _splits(operations, rules, _earlier_splits(out))
    prefix = Path(os.path.relpath(folder.resolve(), out.parent.resolve())).as_posix()
    totals: dict[str, Any] = {"types": collections.Counter(), "several_answers": 0}

    crop = {"cropped_to": " ".join(map(str, rules.crop))} if rules.crop else {}
    possible = sorted(
        {x for seconds in operations.values() for s in seconds for x in s.instruments}
    )

    def rows() -> Iterator[dict[str, Any]]:
        for operation in tqdm(operations, desc="Writing", unit="operation", disable=None):
            about = {"operation": operation, "split": splits[operation], **crop}
            for second, pairs, several, others in _asked(operations[operation], rules, possible):
                totals["types"].update(pair.type for pair in pairs)
                totals["several_answers"] += several
                image = f"{prefix}/{operation}/{frame_name(second, suffix)}"
                for pair in pairs:
                    reworded = zip(WORDING_COLUMNS, others.get(pair.question, ()), strict=False)
                    yield {"image": image, **pair._asdict(), **about, **dict(reworded)}

    _write_manifest(
        out, (*_COLUMNS, *crop, *(WORDING_COLUMNS if rules.other_wordings else ())), rows()
    )
    by_split = {s: [name for name in operations if splits[name] == s] for s in SPLITS}
    by_split = {split: names for split, names in by_split.items() if names}
    return {
        "written": totals["types"].total(),
        "frames": {s: sum(len(operations[name]) for name in by_split[s]) for s in by_split},
        "operations": by_split,
        **totals,
        "dropped": dict(dropped),
        "images": folder,
        "skipped": [dataclasses.asdict(item) for item in skipped],
    }


def frames_folder(manifest: PathLike) -> Path:
    return Path(manifest).with_name(f"{Path(manifest).stem}-frames")


def _read_operations(folder: Path, procedure: Procedure, skipped: list[Skipped]) -> Operations:
    operations = {}
    for operation, tables in find_tables(folder).items():
        try:
            seconds = read_seconds(tables, procedure)
            if not seconds:
                raise UserError("Its tables have no second inside the operation.")
            operations[operation] = seconds
        except UserError as error:
            skipped.append(Skipped(operation, str(error)))
    _require_some(operations, skipped, {})
    return operations


def _require_some(
    operations: Operations, skipped: list[Skipped], dropped: Mapping[str, int]
) -> None:
    if not operations:
        lines = [f"Frames dropped as {reason}: {count:,}." for reason, count in dropped.items()]
        lines += ["--min_sharpness 0 keeps blurred frames."] if "blurred" in dropped else []
        lines.append(describe_skipped([dataclasses.asdict(item) for item in skipped], most=3))
        raise UserError("\n".join(["Nothing was usable.", *lines]).strip())


def _frame_jobs(
    operations: Operations,
    videos: PathLike,
    folder: Path,
    procedure: Procedure,
    min_sharpness: float,
    skipped: list[Skipped],
) -> dict[str, FrameJob]:
    found, jobs = match_videos(videos, operations), {}
    for name, seconds in operations.items():
        if name in found:
            places = folder / "kept" / name, folder / "dropped" / name
            jobs[name] = FrameJob(found[name], seconds, *places, procedure.crop, min_sharpness)
        else:
            skipped.append(Skipped(name, f"{videos} has no video named like {name}.mp4."))
    return jobs


def _sort_out(
    jobs: Mapping[str, FrameJob], results: Iterable[tuple[list[str], str]], skipped: list[Skipped]
) -> tuple[Operations, list[dict[str, Any]]]:
    """The seconds whose frames are usable, and a row about each of the others."""
    kept, dropped = collections.defaultdict(list), []
    progress = tqdm(results, total=len(jobs), desc="Taking frames", unit="video", disable=None)
    for (name, job), (faults, problem) in zip(jobs.items(), progress, strict=True):
        if problem:
            skipped.append(Skipped(str(job.video), problem))
        for second, fault in zip(job.seconds, faults, strict=True):
            if not fault:
                kept[name].append(second)
                continue
            image = "" if fault == "unreadable" else f"dropped/{name}/{frame_name(second)}"
            row = {"operation": name, "time": second.time, "reason": fault, "image": image}
            dropped.append(row)
    return kept, dropped


def _earlier_splits(manifest: Path) -> dict[str, str]:
    """Those of the manifest that is being replaced, so that its operations stay where they are."""
    try:
        rows = read_table(manifest, ["operation", "split"])
        splits = {row.text("operation"): read_split(row) for row in rows}
    except UserError:  # It is absent, or another kind of file.
        return {}
    return {name: split for name, split in splits.items() if split != "test"}


def _splits(
    operations: Operations, procedure: Procedure, earlier: Mapping[str, str]
) -> dict[str, str]:
    stated = {
        operation_name(name).casefold(): split
        for split, names in (("validation", procedure.validation), ("test", procedure.test))
        for name in names
    }
    splits = {name: stated.get(name.casefold(), "train") for name in operations}
    if "validation" not in splits.values():
        if procedure.validation:
            logger.warning("None of the procedure's validation operations is here: drawing some.")
        undecided = [name for name in splits if splits[name] == "train"]
        splits.update(draw_splits(undecided, earlier=earlier))
    return splits


def _asked(
    seconds: Iterable[Second], procedure: Procedure, possible: Sequence[tuple[str, str]]
) -> Iterator[tuple[Second, list[Pair], bool, dict[str, Wordings]]]:
    """Each second, its pairs, whether a question has several right answers, and other wordings.

    Those hold for the whole manifest, so they come only with the first second of each scene. A
    second is also asked about one of the `possible` instruments or positions that it lacks.
    """
    known: dict[object, tuple[list[Pair], bool, list[Pair]]] = {}
    for second in seconds:
        scene, others = (second.step, second.instruments), {}
        if scene not in known:
            pairs, others = frame_pairs(procedure, *scene), frame_wordings(procedure, *scene)
            several = len(group_references(pairs)) < len(pairs)
            known[scene] = pairs, several, absent_pairs(procedure, *scene, possible)
        pairs, several, absent = known[scene]
        drawn = [] if second.unplaced or second.occluded else draw_for(str(second.time), absent)
        yield second, [*pairs, *drawn], several, others


def _write_manifest(out: Path, columns: Sequence[str], rows: Iterable[dict[str, Any]]) -> None:
    if out.suffix.lower() == ".csv":
        join = f" {WORDING_SEPARATOR} ".join
        joined = (row | {c: join(row.get(c, ())) for c in WORDING_COLUMNS} for row in rows)
        write_csv(out, columns, joined)
    else:
        write_json_lines(out, rows)
