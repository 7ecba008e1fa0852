"""Splits are made of whole operations: frames of one operation are too alike to hold out."""

import collections
import hashlib
import logging
from collections.abc import Iterable, Mapping

from surgical_jax.errors import UserError, unknown
from surgical_jax.tables.reader import Row

logger = logging.getLogger(__name__)

SPLITS = ("train", "validation", "test")
VALIDATION_SHARE = 0.2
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


def draw_splits(
    operations: Iterable[str], validation_share: float = VALIDATION_SHARE, seed: int = 0
) -> dict[str, str]:
    """Train or validation for each operation, whatever the order in which they come."""
    if not 0 <= validation_share < 1:
        raise UserError(f"The validation share must be from 0 to below 1, not {validation_share}.")
    order = sorted(
        set(operations), key=lambda name: hashlib.sha256(f"{seed}/{name}".encode()).digest()
    )
    if len(order) == 1 and validation_share:
        logger.warning(
            "Everything comes from one operation, %r, and a single operation cannot be split: "
            "it all goes to train, and nothing is held out. If these are several operations, name "
            "them in an `operation` column.",
            order[0],
        )
    held_out = max(round(validation_share * len(order)), 1) if validation_share else 0
    held_out = min(held_out, len(order) - 1)
    return {name: "validation" if i < held_out else "train" for i, name in enumerate(order)}


def assign_splits(
    stated: Iterable[tuple[str, str]], validation_share: float = VALIDATION_SHARE, seed: int = 0
) -> dict[str, str]:
    """The split for each operation's rows that state none, given every (operation, split or "").

    Such a row follows the other rows of its operation. Splits are drawn only if no row states
    one; otherwise an operation without any goes to train.
    """
    splits: dict[str, set[str]] = collections.defaultdict(set)
    for operation, split in stated:
        splits[operation].update([split] if split else [])
    if not any(splits.values()):
        return draw_splits(splits, validation_share, seed)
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
