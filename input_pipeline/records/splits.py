"""Splits are made of whole operations: frames of one operation are too alike to hold out."""

import collections
import hashlib
import logging
import re
from collections.abc import Iterable, Mapping
from fractions import Fraction
from pathlib import Path

from input_pipeline.records.store import INFO_FILE
from surgical_jax.errors import UserError, unknown
from surgical_jax.storage.files import PathLike, read_json
from surgical_jax.tables.rows import Row

logger = logging.getLogger(__name__)

SPLITS = ("train", "validation", "test")
VALIDATION_SHARE = 0.2
_BLOCK = 20  # A longer one would put case10, case20, case30 and so on all on one side.
_SPELLINGS = {
    "training": "train",
    "val": "validation",
    "valid": "validation",
    "dev": "validation",
    "testing": "test",
}


def read_split(row: Row) -> str:
    """The row's `split` cell as one of SPLITS, or "" where it is blank."""
    text = row.text("split").casefold()
    split = _SPELLINGS.get(text, text)
    if split and split not in SPLITS:
        raise UserError(f"{row.where}: {unknown('split', text, SPLITS)}")
    return split


def _lottery_number(operation: str, share: float, seed: int) -> Fraction:
    """A number from 0 to 1 that depends on this operation's name and on no other operation.

    Operations are mostly numbered. Within a block of consecutive numbers each is one `share`
    further on than the last, so that a share of 0.2 takes exactly every fifth from a random start.
    """
    series, number = operation, 0
    if numbered := re.fullmatch(r"(.*?)(\d{1,18})(\D*)", operation, re.DOTALL):
        number = int(numbered[2])
        series = f"{numbered[1]}/{max(number - 1, 0) // _BLOCK}/{numbered[3]}"
    digest = hashlib.sha256(f"{seed}/{series}".encode(errors="replace")).digest()
    return (Fraction(int.from_bytes(digest), 2**256) + number * Fraction(str(share))) % 1


def draw_splits(
    operations: Iterable[str],
    validation_share: float = VALIDATION_SHARE,
    seed: int = 0,
    earlier: Mapping[str, str] | None = None,
) -> dict[str, str]:
    """Train or validation for each operation. Those in `earlier` keep the split that they have.

    Each is drawn by its own name, so adding operations does not reshuffle the rest. Only if that
    leaves a side empty does the nearest operation cross over.
    """
    if not 0 <= validation_share < 1:
        raise UserError(f"The validation share must be from 0 to below 1, not {validation_share}.")
    drawn = {name: _lottery_number(name, validation_share, seed) for name in sorted(operations)}
    if len(drawn) == 1 and validation_share:
        logger.warning(
            "Everything comes from one operation, %r, and a single operation cannot be split: "
            "it all goes to train, and nothing is held out. If these are several operations, name "
            "them in an `operation` column.",
            *drawn,
        )
    earlier = earlier or {}
    splits = {
        name: earlier.get(name) or ("validation" if number < validation_share else "train")
        for name, number in drawn.items()
    }
    # If a side is empty, a new operation crosses over rather than one that has a split already.
    order = sorted(drawn, key=drawn.__getitem__)
    movable = [name for name in order if name not in earlier] or order
    if validation_share and len(drawn) > 1 and "validation" not in splits.values():
        splits[movable[0]] = "validation"
    if drawn and "train" not in splits.values():
        splits[movable[-1]] = "train"
    return splits


def assign_splits(
    stated: Iterable[tuple[str, str]],
    validation_share: float = VALIDATION_SHARE,
    seed: int = 0,
    earlier: Mapping[str, str] | None = None,
) -> dict[str, str]:
    """The split for each operation's rows that state none, given every (operation, split or "").

    Such a row follows the other rows of its operation. Splits are drawn only if no row states
    one; otherwise an operation without any goes to train.
    """
    splits: dict[str, set[str]] = collections.defaultdict(set)
    for operation, split in stated:
        splits[operation].update([split] if split else [])
    if not any(splits.values()):
        return draw_splits(splits, validation_share, seed, earlier)
    if unstated := [operation for operation, found in splits.items() if not found]:
        logger.warning("No split is given for %s: using train.", some_of(unstated))
    return {name: min(found or {"train"}, key=SPLITS.index) for name, found in splits.items()}


def shared_operations(operations: Mapping[str, Iterable[str]]) -> dict[str, list[str]]:
    """The operations that are in more than one split, with those splits."""
    splits = collections.defaultdict(list)
    for split, names in operations.items():
        for name in names:
            splits[name].append(split)
    return {name: found for name, found in splits.items() if len(found) > 1}


def some_of(names: Iterable[object], most: int = 5) -> str:
    """A list for a message: "a, b, c and 12 more"."""
    names = list(names)
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(str, names[:most])) + more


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


def earlier_splits(out: PathLike, validation_share: float) -> dict[str, str]:
    """The split of each operation in `out`. None are kept if the user now asks another share."""
    try:
        stored = read_json(Path(out) / INFO_FILE)
        operations, asked = stored["operations"], stored["extra"].get("validation_share")
    except (UserError, KeyError):  # No records are there, or damaged ones that will be replaced.
        return {}
    # Train comes last, so that an operation in two splits counts as trained on.
    splits = {name: s for s in ("validation", "train") for name in operations.get(s, ())}
    if asked is None:  # The first release did not store its share, but drew it to the nearest one.
        held_out = len(operations.get("validation", ()))
        near = abs(held_out - validation_share * len(splits)) <= 1
        same_share = near and bool(held_out) == bool(validation_share)
    else:
        same_share = asked == validation_share
    return splits if same_share else {}
