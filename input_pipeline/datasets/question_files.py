"""Benchmarks that keep a text file of `question|answer` lines for each numbered picture."""

import itertools
import logging
import math
import re
import statistics
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from input_pipeline.questions.pairs import AskedFrame, Pair, QuestionSource, check_length
from input_pipeline.records.writer import Skipped
from surgical_jax.errors import UserError, unknown
from surgical_jax.media.frame_folders import frame_number, numbered_frames
from surgical_jax.tables.text_files import read_lines

_FEWEST_TO_JUDGE = 4


def _step(numbers: Collection[int]) -> int:
    return math.gcd(*(b - a for a, b in itertools.pairwise(sorted(numbers))))


def refuse_other_rate(folder: Path, labelled: Collection[int], pictures: Collection[int]) -> None:
    """Catches pictures numbered 0, 25, 50 beside labels numbered 0, 1, 2, and the reverse.

    Either side may be a sample or a first part of the other, so a refusal needs numbers that end
    far apart, and also a sign that the two sides cover the same stretch of the operation.
    """
    if min(len(labelled), len(pictures)) < _FEWEST_TO_JUDGE:
        return
    short, long = sorted((labelled, pictures), key=max)
    ratio = (max(long) + 1) / (max(short) + 1)
    rescaled = _step(long) > _step(short) and ratio > 1.5
    # Every frame of the video was extracted, and the labels are for each second.
    every_frame = long is pictures and ratio > 20 and len(labelled) > max(max(labelled) / 2, 30)
    if rescaled or every_frame:
        raise UserError(
            f"The pictures in {folder} are numbered up to {max(pictures):,} and their labels up to "
            f"{max(labelled):,}, so they count at different rates. Number the pictures as the "
            "labels are."
        )


logger = logging.getLogger(__name__)

# Operation -> its question files. A download may hold one set of sentences and one of words.
QuestionSet = Mapping[str, Sequence[Path]]

# The files state no category. The first pattern found in the question decides it.
_TYPES = {
    "quantity": r"how many|number of",
    "position": r"\bwhere\b|position of|location of",
    "activity": r"state of|activity|action|doing|operation (is )?(being )?performed",
    "phase": r"\bphase\b",
    "step": r"\bstep\b",
    "instrument": r"instrument|\btools?\b",
    "organ": r"\borgan\b",
}
_SAMPLED_FILES = 50


def read_question_file(path: Path) -> tuple[list[Pair], list[Skipped]]:
    """The file's pairs, and the lines that are not one. Fields after the answer are ignored."""
    pairs, skipped = [], []
    try:
        lines = list(read_lines(path))
    except UserError as error:
        return [], [Skipped(str(path), str(error))]
    for number, line in enumerate(lines, 1):
        question, answer, *_ = map(_unquoted, f"{line}|".split("|"))
        where = f"{path}, line {number}"
        try:
            if question and answer:
                check_length((question, answer), where)
                pairs.append(Pair(question, answer, _type_of(question)))
            elif line.replace("|", "").strip():
                lacking = "answer" if question else "question"
                raise UserError(f"{where} has no {lacking}. Write it as question|answer.")
        except UserError as error:
            skipped.append(Skipped(where, str(error)))
    return pairs, skipped


def choose_set(sets: Mapping[str, QuestionSet], wanted: str | None) -> QuestionSet:
    """The set that is named, or else the one with the longest answers."""
    if wanted is not None:
        for name, files in sets.items():
            if name.casefold() == wanted.strip("/").casefold():
                return files
        raise unknown("question set", wanted, sets)
    if len(sets) == 1:
        return next(iter(sets.values()))
    name = max(sets, key=lambda name: _mean_answer_length(sets[name]))
    others = ", ".join(other for other in sets if other != name)
    logger.info("Taking the questions in %s. --question_set takes another: %s.", name, others)
    return sets[name]


def add_operation(
    source: QuestionSource, operation: str, split: str, files: Sequence[Path], pictures: Path
) -> None:
    """Joins the question files to the pictures in the folder `pictures`, by number."""
    asked: dict[int, tuple[Path, list[Pair]]] = {}
    distinct: dict[Pair, Pair] = {}
    # Shortest name first, so that "00030 (1).txt" yields to "00030.txt".
    for file in sorted(files, key=lambda file: (len(file.name), file.name)):
        number = frame_number(file.name)
        if number is None:
            source.skipped.append(Skipped(str(file), "Its name has no frame number."))
        elif number in asked:
            source.skipped.append(Skipped(str(file), f"It repeats {asked[number][0].name}."))
        else:
            pairs, skipped = read_question_file(file)
            asked[number] = file, [distinct.setdefault(pair, pair) for pair in pairs]
            source.skipped += skipped
    by_number = {number: (str(file), pairs) for number, (file, pairs) in asked.items()}
    join_pictures(source, operation, split, by_number, pictures)


def join_pictures(
    source: QuestionSource,
    operation: str,
    split: str,
    asked: Mapping[int, tuple[str, Sequence[Pair]]],
    folder: Path,
) -> None:
    """`asked` maps a frame's number to where its pairs come from, and the pairs."""
    numbers = sorted(number for number, (_, pairs) in asked.items() if pairs)
    try:
        pictures = numbered_frames(folder) if folder.is_dir() else {}
        if numbers and not pictures:
            raise UserError(f"{folder} is missing or has no pictures. Download them to there.")
        refuse_other_rate(folder, asked, pictures)
    except UserError as error:
        source.skipped.append(Skipped(str(folder), f"{error} Frames left out: {len(numbers):,}."))
        return
    source.orphans += len(pictures.keys() - numbers)
    for number in numbers:
        origin, pairs = asked[number]
        if picture := pictures.get(number):
            name = f"{operation}/{picture.name}"
            source.frames.append(AskedFrame(str(picture), None, name, operation, split, (*pairs,)))
        else:
            source.skipped.append(Skipped(origin, f"{folder} has no picture numbered {number}."))


def _unquoted(field: str) -> str:
    """A spreadsheet may have saved every field in quotes."""
    quoted = re.fullmatch(r'"((?:[^"]|"")*)"', field.strip())
    return (quoted[1].replace('""', '"') if quoted else field).strip()


def _type_of(question: str) -> str:
    question = question.casefold()
    return next((name for name, pattern in _TYPES.items() if re.search(pattern, question)), "")


def _mean_answer_length(files: QuestionSet) -> float:
    sample = itertools.islice(itertools.chain(*files.values()), _SAMPLED_FILES)
    lengths = [len(pair.answer) for file in sample for pair in read_question_file(file)[0]]
    return statistics.fmean(lengths or [0])
