"""What a bulk job asks about: a table's rows, a folder's pictures, a video's moments."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from input_pipeline.questions.manifest import locate_frame
from surgical_jax.errors import UserError
from surgical_jax.media.frame_folders import frame_number
from surgical_jax.media.images import IMAGE_SUFFIXES, read_image
from surgical_jax.media.sources import readable
from surgical_jax.media.video import Recording
from surgical_jax.storage.files import PathLike
from surgical_jax.tables.quantities import clock_time
from surgical_jax.tables.reader import read_table

_COPIED_COLUMNS = ("id", "operation", "type")
# Both bound what is held in memory. A frame with more questions is encoded again for the rest.
_QUESTIONS_A_FRAME, _MOMENTS_A_PASS = 64, 1024


class Asked(NamedTuple):
    """A picture, or with `time_ms` a moment of a video.

    Each of the `rows` has a question, and the columns that name the frame in the output. `places`
    say where a table has them.
    """

    path: Path
    time_ms: int | None
    rows: Sequence[dict[str, Any]]
    places: Sequence[str] = ()

    @property
    def name(self) -> str:
        moment = "" if self.time_ms is None else f" at {clock_time(self.time_ms)}"
        return readable(f"{self.path}{moment}")


def table_frames(table: PathLike) -> Iterator[Asked]:
    """In the table's order. Adjacent rows about one frame share its encoding."""

    def questions() -> Iterator[tuple[tuple[Path, int | None], dict[str, Any], str]]:
        for row in read_table(table, ("question",), ("image", "video", "time", *_COPIED_COLUMNS)):
            column, time_ms = locate_frame(row)
            about: dict[str, Any] = {
                c: row.text(c) for c in (*_COPIED_COLUMNS, column) if row.has(c)
            }
            about |= {} if time_ms is None else {"time": time_ms / 1000}
            for question in row.texts("question"):
                yield (row.path(column), time_ms), about | {"question": question}, row.where

    empty = True
    for (path, time_ms), adjacent in itertools.groupby(questions(), lambda entry: entry[0]):
        while group := list(itertools.islice(adjacent, _QUESTIONS_A_FRAME)):
            _, rows, places = zip(*group, strict=True)
            yield Asked(path, time_ms, rows, places)
            empty = False
    if empty:
        raise UserError(f"{table} has no rows. Add one for each question.")


def folder_frames(folder: PathLike, questions: Sequence[str]) -> Iterator[Asked]:
    """Every picture under the folder that is not hidden, with 2.png before 10.png."""
    names = [
        name
        for path in Path(folder).rglob("*")
        if (name := path.relative_to(folder)).suffix.lower() in IMAGE_SUFFIXES
        and not any(part.startswith(".") for part in name.parts)
    ]
    if not names:
        raise UserError(f"{folder} holds no pictures ({', '.join(IMAGE_SUFFIXES)}).")
    names.sort(key=lambda name: (name.parent, frame_number(name.name) or 0, name))
    for name in names:
        yield picture_frame(Path(folder, name), questions, name.as_posix())


def picture_frame(path: PathLike, questions: Sequence[str], name: str = "") -> Asked:
    rows = [{"image": readable(name or path), "question": text} for text in questions]
    return Asked(Path(path), None, rows)


def video_frames(
    video: PathLike, times_ms: Iterable[int], questions: Sequence[str]
) -> Iterator[Asked]:
    for time_ms in times_ms:
        about = {"video": readable(video), "time": time_ms / 1000}
        yield Asked(Path(video), time_ms, [about | {"question": text} for text in questions])


def with_pictures(frames: Iterable[Asked]) -> Iterator[tuple[Asked, np.ndarray | str]]:
    """Each with its picture, or with the reason why it has none."""
    run: list[Asked] = []  # Moments of one video in the order of time, which are read in one pass.
    for frame in frames:
        if run and (len(run) == _MOMENTS_A_PASS or not _follows(frame, run[-1])):
            yield from _read_moments(run)
            run = []
        if frame.time_ms is not None:
            run.append(frame)
            continue
        try:
            yield frame, read_image(frame.path)
        except UserError as error:
            yield frame, str(error)
    if run:
        yield from _read_moments(run)


def _follows(frame: Asked, last: Asked) -> bool:
    return (
        frame.path == last.path
        and frame.time_ms is not None
        and frame.time_ms >= (last.time_ms or 0)
    )


def _read_moments(run: Sequence[Asked]) -> Iterator[tuple[Asked, np.ndarray | str]]:
    recording, done = Recording(run[0].path), 0
    try:
        for picture in recording.frames([frame.time_ms or 0 for frame in run]):
            yield run[done], "The video is damaged there." if picture is None else picture
            done += 1
    except UserError as error:
        yield from zip(run[done:], itertools.repeat(str(error)))
