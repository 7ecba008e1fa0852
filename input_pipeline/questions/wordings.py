"""Other ways to put a question: some to train on, and some held out to test the model with."""

import collections
import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence

from input_pipeline.questions.pairs import AskedFrame, Pair, Wordings, same_question
from input_pipeline.records.store import RecordsInfo
from surgical_jax.errors import UserError

COLUMNS = ("wordings", "held_out_wordings")
SEPARATOR = "|"  # Between the wordings in one cell of a CSV file.


def vary_wordings(frames: Iterable[AskedFrame], table: Mapping[str, Wordings]) -> list[AskedFrame]:
    """Training frames take a question's wordings in turn, so that an epoch is no longer.

    `table` is keyed by `same_question`. Other frames keep their questions as they were written.
    """
    turns: collections.Counter[str] = collections.Counter()
    held_out = {same_question(text) for wordings in table.values() for text in wordings.held_out}

    def varied(frame: AskedFrame) -> Iterator[Pair]:
        keys = [same_question(pair.question) for pair in frame.pairs]
        for key, pair in zip(keys, frame.pairs, strict=True):
            choices = pair.question, *table.get(key, Wordings()).trained
            wording = choices[turns[key] % len(choices)]
            if same_question(wording) in held_out:
                raise UserError(
                    f"The wording {wording!r} is held out, and {frame.name} would train on it. "
                    f"Remove it from {COLUMNS[1]}, or from the training questions."
                )
            yield pair._replace(question=wording) if wording != pair.question else pair
        turns.update(set(keys))  # Once a frame: several right answers share one wording.

    return [
        dataclasses.replace(frame, pairs=tuple(varied(frame))) if frame.split == "train" else frame
        for frame in frames
    ]


def held_out_wordings(info: RecordsInfo) -> Mapping[str, Sequence[str]]:
    """Those that the records keep, by `same_question`."""
    return info.settings.get("held_out_wordings", {})
