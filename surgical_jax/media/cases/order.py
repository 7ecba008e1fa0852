"""The order of a case's parts, from their names. What the names leave open is refused."""

import itertools
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from surgical_jax.errors import UserError
from surgical_jax.media.identity import file_stamp, sampled_hash

_REMEDY = "or list the parts in order in a table, with the columns operation and video, for --cases"
# GoPro puts the chapter before the recording's number: GH010042 goes on in GH020042, not GH010043.
_GOPRO = re.compile(r"(?:gopr|g[phxs](\d\d))(\d{4})")
# A date or a time of day counts as one number, although its fields do not rise together.
_DATE = r"(?:19|20)\d\d[-_.]?[01]\d[-_.]?[0-3]\d"
_TIME = r"[0-2]\d[-_.:h]?[0-5]\d(?:[-_.:m]?[0-5]\d)?"
_MOMENT = re.compile(
    rf"(?<!\d)(?:{_DATE}(?:(?:[-_ t]+| at ){_TIME})?|\d\d[-_.:]\d\d[-_.:]\d\d)(?!\d)"
)
_CAMERA_WORD = re.compile(r"(?<![a-z])(ch|channel|cam|camera)\W?$")
_PART_WORD = re.compile(r"(?<![a-z])(part|pt|chapter|segment|seg)\W?$")
_TOTAL = re.compile(r"\d[\W_]*of[\W_]*(\d+)")
# Numbers that lie further apart than this on average are times, and not a count with holes in it.
_WIDEST_COUNTING_STEP = 4


def natural_key(name: object) -> tuple[list[str | int], str]:
    """Sorts part2 before part10, whatever their capitals."""
    pieces = re.split(r"(\d+)", str(name).casefold())
    return [int(piece) if n % 2 else piece for n, piece in enumerate(pieces)], str(name)


def _ambiguous(first: Path, second: Path, why: str) -> UserError:
    return UserError(
        f"The order of the parts in {first.parent} is ambiguous: {first.name} and {second.name} "
        f"{why}. Move out what is no part and number the rest 1, 2, 3, {_REMEDY}."
    )


def _missing(part: Path, where: str, number: int) -> UserError:
    return UserError(
        f"Part {number} seems to be missing from {part.parent}, {where} {part.name}, so the "
        f"case's times would be wrong. Put it there, {_REMEDY}."
    )


def _words_and_numbers(stem: str) -> tuple[tuple[str, ...], tuple[int, ...]]:
    joined = _MOMENT.sub(lambda moment: re.sub(r"\D", "", moment[0]), stem.casefold())
    pieces = re.split(r"(\d+)", joined)
    words = tuple(re.sub(r"[\W_]+", " ", word).strip() for word in pieces[::2])
    return words, tuple(map(int, pieces[1::2]))


def _gopro_order(parts: Sequence[Path]) -> list[Path] | None:
    found = [_GOPRO.fullmatch(part.stem.casefold()) for part in parts]
    # Older cameras count the chapters GOPR, GP01, GP02, and newer ones GH01, GH02.
    keys = [(int(m[2]), int(m[1] or 0) + (m[0][1] in "op")) for m in found if m]
    if len(keys) < len(parts):
        return None
    ordered = sorted(zip(keys, parts, strict=True))
    for _, recording in itertools.groupby(ordered, lambda entry: entry[0][0]):
        for expected, ((_, chapter), part) in enumerate(recording, 1):
            if chapter != expected:
                raise _missing(part, "before", expected)
    return [part for _, part in ordered]


def _lettered_order(parts: Sequence[Path]) -> list[Path] | None:
    """For names such as op7a, op7b."""
    ordered = sorted(parts, key=lambda part: part.stem.casefold())
    base = ordered[0].stem.casefold()[:-1]
    expected = [base + chr(ord("a") + n) for n in range(len(parts))]
    return ordered if [part.stem.casefold() for part in ordered] == expected else None


def _unnumbered_first(parts: Sequence[Path]) -> list[Path] | None:
    """For recorders that number only the continuations: op.mkv, op (2).mkv, op (3).mkv."""
    first, *rest = sorted(parts, key=lambda part: (len(part.stem), natural_key(part.name)))
    marks = [re.fullmatch(rf"{re.escape(first.stem)}[\W_]+(\d+)\)?", part.stem) for part in rest]
    numbers = [int(mark[1]) for mark in marks if mark]
    if len(numbers) < len(rest):
        return None
    for part in rest:
        if file_stamp(part)[0] == file_stamp(first)[0] and sampled_hash(part) == sampled_hash(
            first
        ):
            raise _ambiguous(first, part, "are copies of one file")
    ordered = sorted(zip(numbers, rest, strict=True))
    for expected, (number, part) in enumerate(ordered, min(ordered[0][0], 2)):
        if number < expected:
            raise _ambiguous(ordered[0][1], part, "are not numbered one after the other")
        if number > expected:
            raise _missing(part, "before", expected)
    return [first, *(part for _, part in ordered)]


def _check_count(parts: Sequence[Path], numbers: Sequence[int], word: str, taken: set[int]) -> None:
    """`numbers` rise with the parts, and follow `word` in their names."""
    if _CAMERA_WORD.search(word):
        other = parts[numbers.index(numbers[-1])]
        raise _ambiguous(parts[0], other, "seem to be views from two cameras")
    if _PART_WORD.search(word) and numbers[0] > 1:
        raise _missing(parts[0], "before", 1)
    steps = [after - before for before, after in itertools.pairwise(numbers)]
    if _PART_WORD.search(word) or 1 in steps or sum(steps) <= _WIDEST_COUNTING_STEP * len(parts):
        for part, (before, after) in zip(parts, itertools.pairwise(numbers), strict=False):
            if lost := next((n for n in range(before + 1, after) if n not in taken), None):
                raise _missing(part, "after", lost)


def _numbered_order(parts: Sequence[Path], pictures: Iterable[Path]) -> list[Path]:
    named = sorted((*_words_and_numbers(part.stem), part) for part in parts)
    words, ordered = named[0][0], [part for *_, part in named]
    for (_, before, first), (its_words, after, second) in itertools.pairwise(named):
        if its_words != words:
            raise _ambiguous(first, second, "differ in more than a number")
        if before == after:
            raise _ambiguous(first, second, "have the same number")
        if any(a > b for a, b in zip(before, after, strict=True)):
            raise _ambiguous(first, second, "have numbers that do not rise together")
    # A camera that also takes stills counts them with its videos.
    stills = [_words_and_numbers(picture.stem) for picture in pictures]
    for column, numbers in enumerate(zip(*(numbers for _, numbers, _ in named), strict=True)):
        if numbers[0] != numbers[-1]:
            taken = {its[column] for its_words, its in stills if its_words == words}
            _check_count(ordered, numbers, words[column], taken)
    if (total := _TOTAL.search(ordered[-1].stem.casefold())) and int(total[1]) > len(parts):
        raise _missing(ordered[-1], "after", len(parts) + 1)
    return ordered


def in_order(parts: Sequence[Path], pictures: Iterable[Path] = ()) -> list[Path]:
    """The videos of one folder in the order of recording. `pictures` are the stills beside them."""
    if len(parts) < 2:
        return list(parts)
    by_name = sorted(parts, key=lambda part: (part.stem.casefold(), part.name))
    for first, second in itertools.pairwise(by_name):
        if first.stem.casefold() == second.stem.casefold():
            raise _ambiguous(first, second, "have the same name, as an original and a copy would")
    return (
        _gopro_order(parts)
        or _lettered_order(parts)
        or _unnumbered_first(parts)
        or _numbered_order(parts, pictures)
    )
