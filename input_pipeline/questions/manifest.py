"""Reads a question manifest, gathering each frame's rows wherever in the file they stand."""

import collections
import dataclasses
import functools
import logging
import os
import re
from collections.abc import Mapping
from pathlib import Path

from input_pipeline.questions.pairs import (
    WORDING_COLUMNS,
    WORDING_SEPARATOR,
    AskedFrame,
    Pair,
    QuestionSource,
    Wordings,
    check_length,
    same_question,
)
from input_pipeline.questions.procedure import is_box
from input_pipeline.records.footage import Relate, Use, by_names
from input_pipeline.records.splits import assign_splits, read_split, refuse_namesakes
from surgical_jax.errors import UserError
from surgical_jax.media.images import Box
from surgical_jax.media.video import is_picture
from surgical_jax.storage.files import PathLike
from surgical_jax.tables.labels import FirstSpelling
from surgical_jax.tables.quantities import clock_time
from surgical_jax.tables.reader import read_table
from surgical_jax.tables.rows import Row

logger = logging.getLogger(__name__)

MAX_PAIRS = 10_000_000
_OPTIONAL = (
    "image",
    "video",
    "time",
    "start",
    "end",
    "type",
    "key",
    "operation",
    "split",
    "cropped_to",
    *WORDING_COLUMNS,
)
_Place = tuple[str, int | None, int | None]  # A file, and the times from `locate_frame`.


@dataclasses.dataclass(slots=True)
class _Rows:
    """One frame's pairs, by the split that their rows state."""

    operation: str = ""
    pairs: dict[str, list[Pair]] = dataclasses.field(default_factory=dict)


def read_manifest(
    path: PathLike, earlier_splits: Mapping[str, str] | None = None, relate: Relate = by_names
) -> QuestionSource:
    source = QuestionSource("manifest")
    found = _gather(path, source)
    if not found:
        raise UserError(f"{path} has no rows. Add one for each question.")
    # A blank cell follows the rest of its video or folder, which would otherwise be split in two.
    named = {_origin(*frame): rows.operation for frame, rows in found.items() if rows.operation}
    unnamed = {}
    for frame, rows in found.items():
        rows.operation = rows.operation or named.get(_origin(*frame), "")
        if not rows.operation:
            rows.operation = _default_operation(Path(frame[0]), frame[1])
            unnamed[Path(_origin(*frame))] = rows.operation
    refuse_namesakes(unnamed)
    drawn = assign_splits(
        ((rows.operation, split) for rows in found.values() for split in rows.pairs),
        earlier=earlier_splits,
        same=relate(use_of(rows.operation, *frame) for frame, rows in found.items()),
    )
    folder = os.path.normpath(Path(path).absolute().parent)
    for (file, time_ms, end_ms), rows in found.items():
        name = file.removeprefix(folder + os.sep) + moment_name(time_ms, end_ms)
        by_split: dict[str, list[Pair]] = collections.defaultdict(list)
        for split, pairs in rows.pairs.items():
            by_split[split or drawn[rows.operation]] += pairs
        source.frames += [
            AskedFrame(file, time_ms, name, rows.operation, split, tuple(pairs), end_ms)
            for split, pairs in by_split.items()
        ]
    return source


def _gather(path: PathLike, source: QuestionSource) -> dict[_Place, _Rows]:
    """Each frame's rows. What holds for all frames, the crop and the wordings, goes to `source`."""
    crops: set[Box] = set()
    frames: dict[_Place, _Rows] = collections.defaultdict(_Rows)
    files: dict[str, str] = {}
    # Templated pairs recur thousands of times, and are held once.
    distinct: dict[Pair, Pair] = {}
    count, spelling = 0, FirstSpelling()
    for row in read_table(path, ("question", "answer"), _OPTIONAL):
        column, time_ms, end_ms = locate_frame(row)
        if (cell := row.text(column)) not in files:
            files[cell] = _tidy(row.path(column))
        rows, operation = frames[files[cell], time_ms, end_ms], spelling(row.text("operation"))
        if operation and rows.operation not in ("", operation):
            raise UserError(
                f"{row.where} puts {cell} in the operation {operation!r}, and an earlier line in "
                f"{rows.operation!r}. A frame belongs to one operation."
            )
        rows.operation = rows.operation or operation
        if row.has("cropped_to"):
            crops.add(_crop(row))
        question, others = _wordings(row)
        if any(others):
            key = same_question(question)
            source.wordings[key] = source.wordings.get(key, Wordings()).joined(others)
        for pair in _pairs(row, question):
            rows.pairs.setdefault(read_split(row), []).append(distinct.setdefault(pair, pair))
            count += 1
        if count > MAX_PAIRS:
            raise UserError(f"{path} is over the limit of {MAX_PAIRS:,} pairs. Split it up.")
    if len(crops) > 1:
        logger.warning("%s has several values of cropped_to, so `ask` will crop no frame.", path)
    source.crop = crops.pop() if len(crops) == 1 else None
    return frames


def _crop(row: Row) -> Box:
    box = _box(" ".join(row.texts("cropped_to")))
    if box is None:
        raise UserError(
            f"{row.where}: cropped_to must be left, top, right and bottom as fractions of the "
            "video frame, such as 0.2 0 0.8 1."
        )
    return box


@functools.lru_cache(maxsize=16)
def _box(text: str) -> Box | None:
    # Commas are decimal unless the text has points, or a space follows them.
    text = text.replace(",", " ") if "." in text else re.sub(r",\s", " ", text).replace(",", ".")
    try:
        left, top, right, bottom = map(float, text.strip("[]()").replace(";", " ").split())
    except ValueError:
        return None
    return (left, top, right, bottom) if is_box([left, top, right, bottom]) else None


def _wordings(row: Row) -> tuple[str, Wordings]:
    """The question, and the other ways to put it. In JSON it may be a list of those to train on."""

    def listed(column: str) -> tuple[str, ...]:
        texts = row.texts(column)
        if not isinstance(row.cells.get(column), list):
            texts = [part.strip() for text in texts for part in text.split(WORDING_SEPARATOR)]
        return tuple(filter(None, texts))

    question, *others = row.texts("question")
    if not question:
        raise UserError(f"{row.where}: the first question is empty. Fill it in or remove it.")
    if not others and not any(map(row.has, WORDING_COLUMNS)):
        return question, Wordings()
    trained, held_out = map(listed, WORDING_COLUMNS)
    check_length((*others, *trained, *held_out), row.where)
    return question, Wordings((*filter(None, others), *trained), held_out)


def _tidy(path: Path) -> str:
    # After a link, ".." leads somewhere else than it reads.
    return str(path.parent.resolve() / path.name if ".." in path.parts else path)


def locate_frame(row: Row) -> tuple[str, int | None, int | None]:
    """The column that names the row's file, its time if that is a video, and a clip's end."""
    if row.has("image"):
        return "image", None, None
    if not row.has("video"):
        raise UserError(f"{row.where} names no frame. Give an image, or a video with a time.")
    if is_picture(row.text("video")):
        return "video", None, None
    if row.has("time"):  # A start and an end beside it may be the frame's phase, or its clip.
        return "video", row.milliseconds("time"), None
    if not (row.has("start") and row.has("end")):
        raise UserError(
            f"{row.where} names a video but no time. Give a time, or a clip's start and end, in "
            "seconds or as mm:ss."
        )
    start, end = row.milliseconds("start"), row.milliseconds("end")
    if end <= start:
        raise UserError(f"{row.where}: the clip must end after it starts. Check start and end.")
    return "video", start, end


def moment_name(time_ms: int | None, end_ms: int | None) -> str:
    """What follows a file's name, to say which part of it is meant."""
    if time_ms is None:
        return ""
    start = clock_time(time_ms)
    return f" at {start}" if end_ms is None else f" from {start} to {clock_time(end_ms)}"


def _pairs(row: Row, question: str) -> list[Pair]:
    """A JSON row may list several right answers, with one key for all or one for each."""
    answers, keys = row.texts("answer"), row.texts("key") or [""]
    if not all(answers):
        raise UserError(f"{row.where}: one of the answers is empty. Fill it in or remove it.")
    if len(keys) not in (1, len(answers)):
        raise UserError(f"{row.where}: give one key, or one for each answer.")
    category = row.text("type").casefold()
    check_length((question, category, *answers, *keys), row.where)
    return [
        Pair(question, answer, category, keys[index % len(keys)])
        for index, answer in enumerate(answers)
    ]


def _origin(file: str, time_ms: int | None, end_ms: int | None) -> str:
    return file if time_ms is not None else file.rpartition(os.sep)[0]


def _default_operation(file: Path, time_ms: int | None) -> str:
    if time_ms is None:
        return file.parent.name
    return file.name if file.is_dir() else file.stem


def use_of(operation: str, file: str, time_ms: int | None, end_ms: int | None = None) -> Use:
    return Use(operation, Path(file), time_ms or 0, end_ms or (time_ms or 0) + 1)
