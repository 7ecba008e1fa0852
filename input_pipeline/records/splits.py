"""Splits are made of whole operations: frames of one operation are too alike to hold out."""

import collections
import hashlib
import logging
import re
from collections.abc import Iterable, Mapping
from fractions import Fraction

from surgical_jax.errors import UserError, unknown
from surgical_jax.tables.reader import Row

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
