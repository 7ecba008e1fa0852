"""Recorders cut a long operation into files, which then count as separate operations."""

import collections
import re
from collections.abc import Iterable, Mapping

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


def _case_and_part(operation: str) -> tuple[str, str]:
    for pattern in () if _ENDS_IN_A_DATE.fullmatch(operation) else _PART_NAMES:
        if found := re.fullmatch(pattern, operation.casefold()):
            return found["case"], found["part"]
    return operation.casefold(), ""


def parts_in_several_splits(operations: Mapping[str, Iterable[str]]) -> list[str]:
    """A warning for each group, such as case7_part1 and case7_part2, that is not in one split.

    A group needs a first part, which keeps out operations that are merely numbered.
    """
    groups = collections.defaultdict(list)
    for split, names in operations.items():
        for name in names:
            case, part = _case_and_part(name[-200:])
            groups[case].append((name, part, split))
    return [
        f"{', '.join(f'{name} ({split})' for name, _, split in sorted(group)[:6])} look like parts "
        "of one operation, and are in different splits. If they are, give them one name in an "
        "operation column, or held-out scores will be too high."
        for group in groups.values()
        if len({split for *_, split in group}) > 1
        and len({part for _, part, _ in group}) > 1
        and any(_FIRST_PART.fullmatch(part) for _, part, _ in group)
    ]
