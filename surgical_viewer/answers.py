"""The answers of guided reviews. A video's file is named by its content, and so follows it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from surgical_jax.errors import UserError
from surgical_jax.storage.files import check_format_version, keep_copy, read_json, write_json
from vidlpro_jax.labels.corrections import checked_time, clean_label
from vidlpro_jax.labels.folder import ANSWERS, LabelFolder, Video
from vidlpro_jax.labels.stored import FORMAT_VERSION

MAX_ANSWERS = 2_000


class Answer(NamedTuple):
    """A `label` of None is "cannot tell". With the phase `before`, it is a boundary.

    It is `confirmed` if it was given when its moment was asked about again.
    """

    time: float
    label: str | None
    before: str | None = None
    confirmed: bool = False


def checked_answer(given: Any, seconds: float) -> Answer:
    if not isinstance(given, dict) or (given.get("before") and not given.get("label")):
        raise UserError("An answer has a time and a label.")
    label, before = (
        x if x is None else clean_label(x) for x in map(given.get, ("label", "before"))
    )
    time = checked_time(given.get("time"), seconds)
    return Answer(time, label, before, bool(given.get("confirmed")))


def _path(labels: LabelFolder, video: Video) -> Path:
    return labels.path / ANSWERS / f"{video.content()[:32]}.json"


def read_answers(labels: LabelFolder, video: Video) -> tuple[Answer, ...]:
    """In the order in which they were given, under today's names of the phases."""
    if not (path := _path(labels, video)).exists():
        return ()
    stored = read_json(path)
    check_format_version(stored, FORMAT_VERSION, path)

    def today(name: str | None) -> str | None:
        return name and labels.naming.renamed_since(name, stored["renames"])

    try:
        answers = (checked_answer(each, float("inf")) for each in stored["answers"])
        return tuple(x._replace(label=today(x.label), before=today(x.before)) for x in answers)
    except (KeyError, TypeError, UserError) as error:
        raise UserError(f"{path} is damaged. Restore it from a copy, or delete it.") from error


def change_answers(
    labels: LabelFolder, video: Video, add: Sequence[Answer], remove: Sequence[Answer]
) -> None:
    """A moment has one answer. So a change may be sent twice, and other tabs' answers stay."""
    moments = {each.time for each in (*add, *remove)}
    with labels.writing():
        path, earlier = _path(labels, video), read_answers(labels, video)
        answers = [*(each for each in earlier if each.time not in moments), *add]
        if len(answers) > MAX_ANSWERS:
            raise UserError(f"A review takes up to {MAX_ANSWERS:,} answers.")
        if len(earlier) > 1 and not answers:
            keep_copy(path)
        stored = {
            "video": video.path.name,
            "renames": len(labels.naming.renames),
            "answers": [each._asdict() for each in answers],
        }
        write_json(path, {"format_version": FORMAT_VERSION, **stored})
