"""When two operations are one: by their names, or by the marks of their footage.

A mark is a hash of a file or of some frames, or a look, which survives encoding the video again.
`input_pipeline.records.footage` makes them. None holds a name or a picture.
"""

import collections
import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from surgical_jax.tables.labels import operation_key

Footage = Mapping[str, Iterable[str]]
"""The marks of each operation."""

LOOK_FRAMES = 8
_LOOK = "look-"
# Unrelated changes differ in about 32 of their 64 bits.
_MOST_OTHER_BITS, _FEWEST_LIKE_CHANGES = 10, 5
_FAINTEST_CHANGE = 1.0  # In grey levels. Below it, an encoder's noise decides the bits.

_WORD = "part|pt|teil|partie|parte|seg|segment|chunk|clip|chapter|ch|cd|disc|file|cam"
# Each captures what the parts share, and which part this is.
_PART_NAMES = (
    rf"(?P<case>.*?(?:\d|[^\W_](?=[\W_])))[\W_]*(?:{_WORD})[\W_]*(?P<part>\d{{1,3}}|[a-h])\)?",
    r"(?P<case>.*?)[\W_]*part[\W_]*(?P<part>\d{1,3}|[a-h])(?:[\W_]*of[\W_]*\d+)?\)?",
    r"(?P<case>.*\d)[\W_]?(?P<part>[a-h])",
    r"(?P<case>.*\d)[\W_]+(?P<part>\d{1,3})\)?",
    r"(?P<case>.+?) ?\((?P<part>\d{1,2})\)",
    r"g[hxp](?P<part>\d\d)(?P<case>\d{4})",  # GoPro's chapters
)
_ENDS_IN_A_DATE = re.compile(r".*(\d{4}[\W_]\d\d?[\W_]\d\d?|\d\d?[\W_]\d\d?[\W_]\d{4})")
_FIRST_PART = re.compile(r"0*[01]|a|")
_LONGEST_NAME = 200  # The patterns are slow on a longer one.


def hashed_name(operation: str) -> str:
    """What a model keeps of a name. It is the same for every spelling, and for a hash itself."""
    if re.fullmatch(r"sha256-[0-9a-f]{16}", operation):
        return operation
    key = operation_key(operation).encode(errors="replace")
    return f"sha256-{hashlib.sha256(key).hexdigest()[:16]}"


def hashed_names(operations: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(set(map(hashed_name, operations))))


def _as_part(operation: str) -> re.Match[str] | None:
    name = operation.casefold()
    if len(name) > _LONGEST_NAME or _ENDS_IN_A_DATE.fullmatch(name):
        return None
    return next(filter(None, (re.fullmatch(pattern, name) for pattern in _PART_NAMES)), None)


def _is_surely_a_part(operation: str) -> bool:
    """Other names need a first part beside them, which keeps out what is merely numbered."""
    found = _as_part(operation)
    return bool(found and (_FIRST_PART.fullmatch(found["part"]) or "part" in found.string))


def other_parts(operation: str) -> list[str]:
    """The names that its other parts would have, for a search among hashes."""
    if not (found := _as_part(operation)):
        return []
    (start, end), name = found.span("part"), found.string
    parts = [f"{n:0{end - start}}" for n in range(30)] if found["part"].isdigit() else "abcdefgh"
    names = (name[:start] + part + name[end:] for part in parts)
    sure = _is_surely_a_part(operation)
    return [found["case"], *(other for other in names if sure or _is_surely_a_part(other))]


def _parts_of_one(operations: Iterable[str]) -> Iterator[tuple[str, str]]:
    cases = collections.defaultdict(list)
    for name in operations:
        found = _as_part(name)
        cases[operation_key(found["case"] if found else name)].append(name)
    for names in cases.values():
        if any(_is_surely_a_part(name) or not _as_part(name) for name in names):
            yield from ((names[0], name) for name in names)


def look(step_ms: int, thumbnails: np.ndarray) -> list[str]:
    """A mark, if enough moves in these grey [LOOK_FRAMES, 8, 8] thumbnails, `step_ms` apart.

    It says which cells brighten more than most from one to the next. The pictures themselves would
    not do, since all that one camera films looks alike at this size.
    """
    changes = np.diff(thumbnails.reshape(LOOK_FRAMES, 64), axis=0)
    changes -= np.median(changes, axis=1, keepdims=True)
    telling = np.median(np.abs(changes), axis=1) >= _FAINTEST_CHANGE
    bits = np.packbits((changes > 0) & telling[:, None]).tobytes().hex()
    return [f"{_LOOK}{step_ms}-{bits}"] if telling.sum() >= _FEWEST_LIKE_CHANGES else []


def _looks(footage: Footage) -> dict[str, list[tuple[str, np.ndarray]]]:
    by_step = collections.defaultdict(list)
    for name, marks in footage.items():
        for mark in marks:
            if mark.startswith(_LOOK):
                step, _, bits = mark.rpartition("-")
                by_step[step].append((name, np.frombuffer(bytes.fromhex(bits), np.uint64)))
    return by_step


def shared_footage(ours: Footage, theirs: Footage) -> Iterator[tuple[str, str]]:
    """Pairs of one of our operations and one of theirs that show the same."""
    owners = {mark: name for name, marks in theirs.items() for mark in marks}
    for name, marks in ours.items():
        yield from ((name, owners[mark]) for mark in marks if mark in owners)
    our_looks = _looks(ours)
    for step, their_looks in _looks(theirs).items():
        others = np.array([changes for _, changes in their_looks])
        for name, changes in our_looks[step]:
            telling = changes != 0
            distances = np.bitwise_count(others[:, telling] ^ changes[telling])
            alike = (distances <= _MOST_OTHER_BITS).sum(axis=1) >= _FEWEST_LIKE_CHANGES
            yield from ((name, their_looks[row][0]) for row in np.flatnonzero(alike))


def same_operations(footage: Footage) -> dict[str, str]:
    """For each name, the shortest name of its operation: of its copies, parts and spellings."""
    groups = {name: {name} for name in footage}
    for first, second in (*_parts_of_one(footage), *shared_footage(footage, footage)):
        smaller, larger = sorted((groups[first], groups[second]), key=len)
        if smaller is not larger:
            larger |= smaller
            groups |= dict.fromkeys(smaller, larger)
    shortest: dict[int, str] = {}
    for name in sorted(groups, key=lambda name: (len(name), name)):
        shortest.setdefault(id(groups[name]), name)
    return {name: shortest[id(group)] for name, group in groups.items()}
