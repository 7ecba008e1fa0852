"""Answers about a table's rows, a folder's pictures or a video's moments, by a job that resumes.

Each finished frame is a line of OUT.unfinished, under a hash of the model, the frame's file and its
questions. Running the job again keeps the lines that still apply, and OUT appears at the end.
"""

import collections
import dataclasses
import functools
import hashlib
import itertools
import json
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from input_pipeline.questions.manifest import locate_frame, moment_name
from pitvqa_jax.inference.model import Model
from pitvqa_jax.inference.processing import Answer
from surgical_jax.errors import UserError
from surgical_jax.media.frame_folders import frame_number
from surgical_jax.media.identity import file_stamp
from surgical_jax.media.images import IMAGE_SUFFIXES, Box, cut_out, read_image
from surgical_jax.media.question_clips import Clip, read_clip
from surgical_jax.media.sources import readable, walk
from surgical_jax.media.video import Recording
from surgical_jax.storage.files import PathLike, exclusive, to_json, write_json_lines, writing_to
from surgical_jax.storage.permissions import protect
from surgical_jax.tables.reader import read_table, write_csv

log = logging.getLogger(__name__)

_COPIED_COLUMNS = ("id", "operation", "type")
# Both bound what is held in memory. A frame with more questions is encoded again for the rest.
_QUESTIONS_A_FRAME, _MOMENTS_A_PASS = 64, 1024


class FrameQuestions(NamedTuple):
    """A picture, with `time_ms` a moment of a video, or with `end_ms` too a clip from there.

    Each of the `rows` has a question, and the columns that name the frame in the output. `places`
    say where a table has them.
    """

    path: Path
    time_ms: int | None
    rows: Sequence[dict[str, Any]]
    places: Sequence[str] = ()
    end_ms: int | None = None

    @property
    def name(self) -> str:
        return readable(f"{self.path}{moment_name(self.time_ms, self.end_ms)}")


def _time_cells(time_ms: int | None, end_ms: int | None) -> dict[str, float]:
    if time_ms is None:
        return {}
    return {"start": time_ms / 1000, "end": end_ms / 1000} if end_ms else {"time": time_ms / 1000}


def table_frames(table: PathLike) -> Iterator[FrameQuestions]:
    """In the table's order. Adjacent rows about one frame share its encoding."""

    def questions() -> Iterator[tuple[tuple[Path, int | None, int | None], dict[str, Any], str]]:
        optional = "image", "video", "time", "start", "end", *_COPIED_COLUMNS
        for row in read_table(table, ("question",), optional):
            column, time_ms, end_ms = locate_frame(row)
            about: dict[str, Any] = {
                c: row.text(c) for c in (*_COPIED_COLUMNS, column) if row.has(c)
            }
            about |= _time_cells(time_ms, end_ms)
            for question in row.texts("question"):
                yield (row.path(column), time_ms, end_ms), about | {"question": question}, row.where

    empty = True
    for (path, time_ms, end_ms), adjacent in itertools.groupby(questions(), lambda entry: entry[0]):
        while group := list(itertools.islice(adjacent, _QUESTIONS_A_FRAME)):
            _, rows, places = zip(*group, strict=True)
            yield FrameQuestions(path, time_ms, rows, places, end_ms)
            empty = False
    if empty:
        raise UserError(f"{table} has no rows. Add one for each question.")


def folder_frames(folder: PathLike, questions: Sequence[str]) -> Iterator[FrameQuestions]:
    """Every picture under the folder that is not hidden, with 2.png before 10.png."""
    names = [
        parent.relative_to(folder) / name
        for parent, its_names in walk(Path(folder))
        for name in its_names
        if name.lower().endswith(IMAGE_SUFFIXES) and not name.startswith(".")
    ]
    if not names:
        raise UserError(f"{folder} holds no pictures ({', '.join(IMAGE_SUFFIXES)}).")
    names.sort(key=lambda name: (name.parent, frame_number(name.name) or 0, name))
    for name in names:
        yield picture_frame(Path(folder, name), questions, name.as_posix())


def picture_frame(path: PathLike, questions: Sequence[str], name: str = "") -> FrameQuestions:
    rows = [{"image": readable(name or path), "question": text} for text in questions]
    return FrameQuestions(Path(path), None, rows)


def video_frames(
    video: PathLike, times_ms: Iterable[int], questions: Sequence[str], end_ms: int | None = None
) -> Iterator[FrameQuestions]:
    for time_ms in times_ms:
        about = {"video": readable(video), **_time_cells(time_ms, end_ms)}
        rows = [about | {"question": text} for text in questions]
        yield FrameQuestions(Path(video), time_ms, rows, end_ms=end_ms)


def with_pictures(
    frames: Iterable[FrameQuestions],
) -> Iterator[tuple[FrameQuestions, np.ndarray | Clip | str]]:
    """Each with its picture, or with the reason why it has none."""
    run: list[
        FrameQuestions
    ] = []  # Moments of one video in the order of time, which are read in one pass.
    for frame in frames:
        if run and (len(run) == _MOMENTS_A_PASS or not _follows(frame, run[-1])):
            yield from _read_moments(run)
            run = []
        if frame.time_ms is not None and frame.end_ms is None:
            run.append(frame)
            continue
        try:
            if frame.end_ms is None:
                yield frame, read_image(frame.path)
            else:
                yield frame, read_clip(Recording(frame.path), frame.time_ms or 0, frame.end_ms)
        except UserError as error:
            yield frame, str(error)
    if run:
        yield from _read_moments(run)


def _follows(frame: FrameQuestions, last: FrameQuestions) -> bool:
    return (
        frame.path == last.path
        and frame.end_ms is None
        and frame.time_ms is not None
        and frame.time_ms >= (last.time_ms or 0)
    )


def _read_moments(
    run: Sequence[FrameQuestions],
) -> Iterator[tuple[FrameQuestions, np.ndarray | str]]:
    recording, done = Recording(run[0].path), 0
    try:
        for picture in recording.frames([frame.time_ms or 0 for frame in run]):
            yield run[done], "The video is damaged there." if picture is None else picture
            done += 1
    except UserError as error:
        yield from zip(run[done:], itertools.repeat(str(error)))


def cut_to(picture: np.ndarray | Clip, box: Box | None) -> np.ndarray | Clip:
    if isinstance(picture, Clip):
        return Clip([cut_out(frame, box) for frame in picture.frames], picture.seconds)
    return cut_out(picture, box)


FORMAT_VERSION = 1
Row = dict[str, Any]


def notice_cell(model: Model) -> Row:
    """Every row has it, since rows are sorted, filtered and pasted elsewhere."""
    return {"notices": " ".join(model.notices)} if model.notices else {}


@dataclasses.dataclass(frozen=True)
class Job:
    """`frames()` lists them anew each time. `identity` changes whenever the model's answers would.

    `crop` is `Model.ask`'s. `box` is cut from every picture first.
    """

    model: Model
    frames: Callable[[], Iterable[FrameQuestions]]
    identity: str = ""
    crop: bool | None = None
    box: Box | None = None

    def check(self) -> tuple[int, list[str]]:
        """Finds any faulty question now. Returns their number, and the output's columns."""
        count, columns = 0, dict[str, None]()
        for frame in self.frames():
            for row, place in itertools.zip_longest(frame.rows, frame.places):
                try:
                    self.model.check_question(row["question"], frame.end_ms is not None)
                except UserError as error:
                    raise UserError(f"{place}: {error}" if place else str(error)) from error
                columns |= dict.fromkeys(row)
            count += len(frame.rows)
        answer = [*(field.name for field in dataclasses.fields(Answer)), *notice_cell(self.model)]
        return count, [name for name in columns if name not in answer] + answer

    def results(
        self, frames: Iterable[FrameQuestions]
    ) -> Iterator[tuple[FrameQuestions, dict[str, Any]]]:
        """Each frame in order, with its answers as `rows`, or else what is `skipped` and why."""
        # The model reads a batch ahead of its answers. These are the frames in between.
        waiting: collections.deque[tuple[FrameQuestions, str]] = collections.deque()

        def pictures() -> Iterator[tuple[np.ndarray | Clip, list[str]]]:
            for frame, picture in with_pictures(frames):
                waiting.append((frame, picture if isinstance(picture, str) else ""))
                if not isinstance(picture, str):
                    yield cut_to(picture, self.box), [row["question"] for row in frame.rows]

        for answers in itertools.chain(self.model.ask_each(pictures(), crop=self.crop), [[]]):
            while waiting and waiting[0][1]:
                frame, problem = waiting.popleft()
                yield frame, {"skipped": {"source": frame.name, "reason": readable(problem)}}
            if answers:
                frame, _ = waiting.popleft()
                both = zip(frame.rows, answers, strict=True)
                yield frame, {"rows": [row | vars(answer) for row, answer in both]}


@dataclasses.dataclass
class Tally:
    """`referred` counts the answers by their reason."""

    written: int = 0
    referred: dict[str, int] = dataclasses.field(default_factory=dict)
    skipped: list[dict[str, str]] = dataclasses.field(default_factory=list)

    def rows(self, results: Iterable[dict[str, Any]], model: Model) -> Iterator[Row]:
        for result in results:
            self.skipped += [result["skipped"]] if "skipped" in result else []
            for row in result.get("rows", ()):
                self.written += 1
                if reason := row["reason"]:
                    self.referred[reason] = self.referred.get(reason, 0) + 1
                # Those that an earlier release answered, before the job stopped, lack these two.
                newer = {name: row.get(name) for name in ("confidence", "read_as")}
                yield row | newer | notice_cell(model)
        if not self.written:
            first = self.skipped[0]
            raise UserError(
                f"No frame could be read. The first is {first['source']}: {first['reason']}"
            )


def _with_progress(
    job: Job, frames: Iterable[FrameQuestions], done: int, total: int
) -> Iterator[tuple[FrameQuestions, dict[str, Any]]]:
    with tqdm(total=total, initial=done, desc="Answering", unit="question", delay=1) as bar:
        for frame, result in job.results(frames):
            yield frame, result
            bar.update(len(frame.rows))


def answer_rows(job: Job) -> tuple[list[Row], Tally]:
    """All the answers at once, for a job that is small enough to print."""
    (total, _), tally = job.check(), Tally()
    results = (result for _, result in _with_progress(job, job.frames(), 0, total))
    return list(tally.rows(results, job.model)), tally


def write_answers(job: Job, out: Path, overwrite: bool = False) -> Tally:
    """Writes CSV or JSON Lines, by the name's suffix."""
    total, columns = job.check()
    journal, lock = out.with_name(f"{out.name}.unfinished"), out.with_name(f".{out.name}.lock")
    stamp = functools.lru_cache(maxsize=1)(file_stamp)

    def key(frame: FrameQuestions) -> str:
        source = str(frame.path.absolute()), stamp(frame.path), frame.time_ms, list(frame.rows)
        described = repr((FORMAT_VERSION, job.identity, job.crop, job.box, source))
        return hashlib.sha256(described.encode()).hexdigest()[:16]

    tally = Tally()
    with writing_to(out), exclusive(lock, f"Another command is writing {out}."):
        frames, questions = _resume(journal, job.frames(), key, overwrite)
        if questions:
            log.info("Resuming: %s of %s questions are done.", f"{questions:,}", f"{total:,}")
        with journal.open("a", encoding="utf-8", buffering=1) as lines:
            rest = itertools.islice(job.frames(), frames, None)
            for frame, result in _with_progress(job, rest, questions, total):
                line = to_json({"key": key(frame)} | result)
                protect(journal)
                lines.write(line + "\n")
        try:
            with journal.open("rb") as stored:
                rows = tally.rows(map(json.loads, stored), job.model)
                if out.suffix.lower() == ".csv":
                    write_csv(out, columns, rows)
                else:
                    write_json_lines(out, rows)
        except UserError:  # Nothing was answered, so there is nothing to resume.
            journal.unlink()
            raise
        journal.unlink()
        lock.unlink(missing_ok=True)
    return tally


def _resume(
    journal: Path,
    frames: Iterable[FrameQuestions],
    key: Callable[[FrameQuestions], str],
    overwrite: bool,
) -> tuple[int, int]:
    """Cuts the journal to the lines that this job shares. Counts their frames and questions."""
    if not journal.exists():
        return 0, 0
    done = questions = size = 0
    with journal.open("r+b") as lines:
        for line, frame in zip(lines, itertools.chain(frames, [None]), strict=False):
            start = f'{{"key": "{key(frame) if frame else None}"'.encode()
            if frame is None or not start.startswith(line[: len(start)]):
                if overwrite:
                    break
                raise UserError(
                    f"{journal} is from a job with another model, other questions or changed "
                    "files. Finish that job, name another output, or pass --overwrite."
                )
            if line.endswith(b"\n"):  # Or else the job was stopped while writing it.
                done, questions, size = done + 1, questions + len(frame.rows), size + len(line)
        lines.truncate(size)
    return done, questions
