"""Answers about many frames, written to a file by a job that can be stopped and resumed.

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
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from pitvqa_jax.inference.frame_lists import Asked, with_pictures
from pitvqa_jax.inference.model import Model
from pitvqa_jax.inference.processing import Answer
from surgical_jax.errors import UserError
from surgical_jax.media.identity import file_stamp
from surgical_jax.media.images import Box, cut_out
from surgical_jax.media.sources import readable
from surgical_jax.storage.files import exclusive, to_json, write_json_lines, writing_to
from surgical_jax.tables.reader import write_csv

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
Row = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Job:
    """`frames()` lists them anew each time. `identity` changes whenever the model's answers would.

    `crop` is `Model.ask`'s. `box` is cut from every picture first.
    """

    model: Model
    frames: Callable[[], Iterable[Asked]]
    identity: str = ""
    crop: bool | None = None
    box: Box | None = None

    def check(self) -> tuple[int, list[str]]:
        """Finds any faulty question now. Returns their number, and the output's columns."""
        count, columns = 0, dict[str, None]()
        for frame in self.frames():
            for row, place in itertools.zip_longest(frame.rows, frame.places):
                try:
                    self.model.check_question(row["question"])
                except UserError as error:
                    raise UserError(f"{place}: {error}" if place else str(error)) from error
                columns |= dict.fromkeys(row)
            count += len(frame.rows)
        answer = [field.name for field in dataclasses.fields(Answer)]
        return count, [name for name in columns if name not in answer] + answer

    def results(self, frames: Iterable[Asked]) -> Iterator[tuple[Asked, dict[str, Any]]]:
        """Each frame in order, with its answers as `rows`, or else what is `skipped` and why."""
        # The model reads a batch ahead of its answers. These are the frames in between.
        waiting: collections.deque[tuple[Asked, str]] = collections.deque()

        def pictures() -> Iterator[tuple[np.ndarray, list[str]]]:
            for frame, picture in with_pictures(frames):
                waiting.append((frame, picture if isinstance(picture, str) else ""))
                if not isinstance(picture, str):
                    yield cut_out(picture, self.box), [row["question"] for row in frame.rows]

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

    def rows(self, results: Iterable[dict[str, Any]]) -> Iterator[Row]:
        for result in results:
            self.skipped += [result["skipped"]] if "skipped" in result else []
            for row in result.get("rows", ()):
                self.written += 1
                if reason := row["reason"]:
                    self.referred[reason] = self.referred.get(reason, 0) + 1
                yield row
        if not self.written:
            first = self.skipped[0]
            raise UserError(
                f"No frame could be read. The first is {first['source']}: {first['reason']}"
            )


def _with_progress(
    job: Job, frames: Iterable[Asked], done: int, total: int
) -> Iterator[tuple[Asked, dict[str, Any]]]:
    with tqdm(total=total, initial=done, desc="Answering", unit="question", delay=1) as bar:
        for frame, result in job.results(frames):
            yield frame, result
            bar.update(len(frame.rows))


def answer_rows(job: Job) -> tuple[list[Row], Tally]:
    """All the answers at once, for a job that is small enough to print."""
    (total, _), tally = job.check(), Tally()
    results = (result for _, result in _with_progress(job, job.frames(), 0, total))
    return list(tally.rows(results)), tally


def write_answers(job: Job, out: Path, overwrite: bool = False) -> Tally:
    """Writes CSV or JSON Lines, by the name's suffix."""
    total, columns = job.check()
    journal, lock = out.with_name(f"{out.name}.unfinished"), out.with_name(f".{out.name}.lock")
    stamp = functools.lru_cache(maxsize=1)(file_stamp)

    def key(frame: Asked) -> str:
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
                lines.write(to_json({"key": key(frame)} | result) + "\n")
        try:
            with journal.open("rb") as stored:
                rows = tally.rows(map(json.loads, stored))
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
    journal: Path, frames: Iterable[Asked], key: Callable[[Asked], str], overwrite: bool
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
