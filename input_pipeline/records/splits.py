"""Splits are made of whole operations: frames of one operation are too alike to hold out."""

import collections
import hashlib
import logging
import re
from collections.abc import Iterable, Mapping
from fractions import Fraction
from pathlib import Path

from input_pipeline.records.store import INFO_FILE, RecordsInfo
from surgical_jax.errors import UserError, unknown
from surgical_jax.operations import same_operations
from surgical_jax.storage.files import PathLike, read_json
from surgical_jax.tables.labels import operation_key
from surgical_jax.tables.rows import Row

logger = logging.getLogger(__name__)

SPLITS = ("train", "validation", "test")
VALIDATION_SHARE = 0.2
UNLIKE_PARTS = (
    "If separate operations are merely named like parts, as site1_01 and site1_02 are, give them "
    "other names in an `operation` column, such as site1_case01."
)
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
            "them in an `operation` column. %s",
            *drawn,
            UNLIKE_PARTS,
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
    same: Mapping[str, str] | None = None,
) -> dict[str, str]:
    """The split for each operation's rows that state none, given every (operation, split or "").

    Such a row follows the other rows of its operation, under any name that `same` gives it.
    Splits are drawn only if no row states one; otherwise an operation without any goes to train.
    """
    stated = set(stated)
    one = {name: (same or {}).get(name, name) for name, _ in sorted(stated)}
    splits: dict[str, set[str]] = {operation: set() for operation in one.values()}
    for name, split in stated:
        splits[one[name]].update([split] if split else [])
    if any(splits.values()):
        if unstated := [operation for operation, found in splits.items() if not found]:
            logger.warning("No split is given for %s: using train.", some_of(unstated))
        chosen = {name: min(found or {"train"}, key=SPLITS.index) for name, found in splits.items()}
    else:
        kept = [(one[name], split) for name, split in (earlier or {}).items() if name in one]
        # What was trained on under any name stays in train.
        kept.sort(key=lambda pair: pair[1] == "train")
        chosen = draw_splits(splits, validation_share, seed, dict(kept))
    return {name: chosen[operation] for name, operation in one.items()}


def describe_joined(same: Mapping[str, str]) -> list[str]:
    """A remark for each operation of `same_operations` that has several names."""
    groups = collections.defaultdict(list)
    for name, operation in sorted(same.items()):
        groups[operation].append(name)
    return [
        f"One operation, by the same footage or names like parts of one: {some_of(names)}."
        for names in groups.values()
        if len(set(map(operation_key, names))) > 1
    ]


def describe_records(info: RecordsInfo) -> list[str]:
    names = (name for its in info.operations.values() for name in its)
    return describe_joined(same_operations(info.footage(names)))


def refuse_shared(placed: Iterable[tuple[str, str]], same: Mapping[str, str]) -> None:
    """Refuses an operation that is in two splits, given every (operation, split)."""
    groups = collections.defaultdict(list)
    for name, split in sorted(set(placed)):
        groups[same[name]].append((name, split))
    shared = [group for group in groups.values() if len({split for _, split in group}) > 1]
    if shared:
        listed = (" and ".join(f"{name} ({split})" for name, split in g[:6]) for g in shared)
        raise UserError(
            "An operation in two splits makes held-out scores too high. Each of these is one, by "
            f"its name, its footage or names like parts of one: {some_of(listed)}. Give it one "
            f"split. {UNLIKE_PARTS}"
        )


def refuse_namesakes(operations: Mapping[Path, str]) -> None:
    """Refuses one name from several folders, as case_1/part1 and case_2/part1 would give."""
    first: dict[str, Path] = {}
    for file, name in operations.items():
        other = first.setdefault(operation_key(name), file)
        if other.parent != file.parent and other.parent.resolve() != file.parent.resolve():
            raise UserError(
                f"{other} and {file} would both be the operation {name!r}, so nothing says whose "
                "they are, and one patient could be both trained on and tested. Add an `operation` "
                "column, or rename them. If each folder of videos is one operation, `vidlpro "
                "prepare` also takes --cases folders."
            )


def splits_given(info: RecordsInfo) -> bool:
    """Whether the user or a benchmark set operations aside, and left some for training."""
    if info.extra.get("dataset") and "train" not in info.counts:
        return False  # A part of a benchmark, all of it from the published test set.
    # Older records do not say. A label table without splits was stored as test alone.
    return bool(info.extra.get("splits_given", set(info.counts) != {"test"}))


def some_of(names: Iterable[object], most: int = 5) -> str:
    """A list for a message: "a, b, c and 12 more"."""
    names = list(names)
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(str, names[:most])) + more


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
