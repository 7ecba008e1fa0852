"""Reads a question manifest, gathering each frame's rows wherever in the file they stand."""

import collections
import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path

from input_pipeline.questions.pairs import Pair, check_length
from input_pipeline.questions.source import AskedFrame, QuestionSource
from input_pipeline.records.splits import assign_splits, read_split
from surgical_jax.errors import UserError
from surgical_jax.files import PathLike
from surgical_jax.labels import FirstSpelling
from surgical_jax.media.video import is_picture
from surgical_jax.tables.quantities import clock_time
from surgical_jax.tables.reader import Row, read_table

MAX_PAIRS = 10_000_000
_OPTIONAL = ("image", "video", "time", "type", "key", "operation", "split")


@dataclasses.dataclass(slots=True)
class _Rows:
    """One frame's pairs, by the split that their rows state."""

    operation: str = ""
    pairs: dict[str, list[Pair]] = dataclasses.field(default_factory=dict)


def read_manifest(
    path: PathLike, earlier_splits: Mapping[str, str] | None = None
) -> QuestionSource:
    found = _gather(path)
    if not found:
        raise UserError(f"{path} has no rows. Add one for each question.")
    # A blank cell follows the rest of its video or folder, which would otherwise be split in two.
    named = {_origin(*frame): rows.operation for frame, rows in found.items() if rows.operation}
    for frame, rows in found.items():
        rows.operation = rows.operation or named.get(_origin(*frame), "")
        rows.operation = rows.operation or _default_operation(Path(frame[0]), frame[1])
    drawn = assign_splits(
        ((rows.operation, split) for rows in found.values() for split in rows.pairs),
        earlier=earlier_splits,
    )
    folder, source = os.path.normpath(Path(path).absolute().parent), QuestionSource("manifest")
    for (file, time_ms), rows in found.items():
        name = file.removeprefix(folder + os.sep)
        if time_ms is not None:
            name += f" at {clock_time(time_ms)}"
        by_split: dict[str, list[Pair]] = collections.defaultdict(list)
        for split, pairs in rows.pairs.items():
            by_split[split or drawn[rows.operation]] += pairs
        source.frames += [
            AskedFrame(file, time_ms, name, rows.operation, split, tuple(pairs))
            for split, pairs in by_split.items()
        ]
    return source


def _gather(path: PathLike) -> dict[tuple[str, int | None], _Rows]:
    frames: dict[tuple[str, int | None], _Rows] = collections.defaultdict(_Rows)
    files: dict[str, str] = {}
    # Templated pairs recur thousands of times, and are held once.
    distinct: dict[Pair, Pair] = {}
    count, spelling = 0, FirstSpelling()
    for row in read_table(path, ("question", "answer"), _OPTIONAL):
        column, time_ms = _locate(row)
        if (cell := row.text(column)) not in files:
            files[cell] = _tidy(row.path(column))
        rows, operation = frames[files[cell], time_ms], spelling(row.text("operation"))
        if operation and rows.operation not in ("", operation):
            raise UserError(
                f"{row.where} puts {cell} in the operation {operation!r}, and an earlier line in "
                f"{rows.operation!r}. A frame belongs to one operation."
            )
        rows.operation = rows.operation or operation
        for pair in _pairs(row):
            rows.pairs.setdefault(read_split(row), []).append(distinct.setdefault(pair, pair))
            count += 1
        if count > MAX_PAIRS:
            raise UserError(f"{path} is over the limit of {MAX_PAIRS:,} pairs. Split it up.")
    return frames


def _tidy(path: Path) -> str:
    # After a link, ".." leads somewhere else than it reads.
    return str(path.parent.resolve() / path.name if ".." in path.parts else path)


def _locate(row: Row) -> tuple[str, int | None]:
    """The column that names the row's file, and the time in that file if it is a video."""
    if row.has("image"):
        return "image", None
    if not row.has("video"):
        raise UserError(f"{row.where} names no frame. Give an image, or a video with a time.")
    if is_picture(row.text("video")):
        return "video", None
    if not row.has("time"):
        raise UserError(f"{row.where} names a video but no time. Give it in seconds or as mm:ss.")
    return "video", row.milliseconds("time")


def _pairs(row: Row) -> list[Pair]:
    """A JSON row may list several right answers, with one key for all or one for each."""
    answers, keys = row.texts("answer"), row.texts("key") or [""]
    if not all(answers):
        raise UserError(f"{row.where}: one of the answers is empty. Fill it in or remove it.")
    if len(keys) not in (1, len(answers)):
        raise UserError(f"{row.where}: give one key, or one for each answer.")
    question, category = row.text("question"), row.text("type").casefold()
    check_length((question, category, *answers, *keys), row.where)
    return [
        Pair(question, answer, category, keys[index % len(keys)])
        for index, answer in enumerate(answers)
    ]


def _origin(file: str, time_ms: int | None) -> str:
    return file if time_ms is not None else file.rpartition(os.sep)[0]


def _default_operation(file: Path, time_ms: int | None) -> str:
    if time_ms is None:
        return file.parent.name
    return file.name if file.is_dir() else file.stem
