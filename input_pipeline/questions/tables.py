"""An operation's step and instrument tables -> what each of its seconds shows."""

import bisect
import collections
import dataclasses
import logging
import re
from collections.abc import Iterable
from pathlib import Path

from input_pipeline.questions.procedure import Procedure, Step, spoken
from surgical_jax.errors import UserError, unknown
from surgical_jax.tables.reader import read_table
from surgical_jax.tables.rows import Row

logger = logging.getLogger(__name__)

MOST_INSTRUMENTS = 6
_TABLE = re.compile(r"(steps|instruments)[_ -](.+)\.(?:csv|tsv|jsonl?)", re.IGNORECASE)
_SLOTS = [(f"str_instrument{n}", f"pos_instrument{n}") for n in range(1, MOST_INSTRUMENTS + 1)]


@dataclasses.dataclass(frozen=True, slots=True)
class Second:
    """`instruments` holds (name, position). `occluded` is what the table says of the view.

    `unplaced` is whether it also names an instrument that has no position.
    """

    time: int
    step: Step
    instruments: tuple[tuple[str, str], ...]
    occluded: bool
    unplaced: bool = False


def operation_name(label: str) -> str:
    """ "2", "02" and "video02" are all video_02, as in PitVQA. Other names stay."""
    match = re.fullmatch(r"(?:video[_ -]?)?(\d+)", label.strip(), re.IGNORECASE)
    return f"video_{int(match[1]):02d}" if match else label.strip()


def find_tables(folder: Path) -> dict[str, dict[str, Path]]:
    """Operation -> its "steps" and "instruments" table, from anywhere under the folder."""
    if not folder.is_dir():
        raise UserError(f"{folder} is not a folder. Name the folder that holds the tables.")
    found: dict[str, dict[str, Path]] = collections.defaultdict(dict)
    for path in sorted(folder.rglob("*")):
        hidden = any(part.startswith(".") for part in path.relative_to(folder).parts)
        if (match := _TABLE.fullmatch(path.name)) and not hidden:
            first = found[operation_name(match[2])].setdefault(match[1].lower(), path)
            if first != path:
                raise UserError(f"{first} and {path} describe the same operation. Remove one.")
    if not found:
        raise UserError(
            f"{folder} holds no annotation tables. Each operation needs two, named like "
            "steps_01.csv and instruments_01.csv."
        )
    return dict(sorted(found.items()))


def read_seconds(tables: dict[str, Path], procedure: Procedure) -> list[Second]:
    """The seconds spent operating inside the patient, in order."""
    for kind in ("steps", "instruments"):
        if kind not in tables:
            raise UserError(f"{next(iter(tables.values()))} has no matching {kind} table. Add it.")
    changes = _read_changes(tables["steps"], procedure)
    starts = sorted(changes)
    seconds: dict[int, Second | None] = {}
    optional = [column for slot in _SLOTS[1:] for column in slot]
    for row in read_table(tables["instruments"], ("int_time", *_SLOTS[0]), optional):
        time = _time(row)
        latest = bisect.bisect_right(starts, time) - 1
        second = _second(row, time, changes[starts[latest]] if latest >= 0 else None, procedure)
        if seconds.setdefault(time, second) != second:
            raise UserError(f"{row.where} contradicts an earlier row for second {time}. Keep one.")
    return [second for time in sorted(seconds) if (second := seconds[time])]


def _time(row: Row) -> int:
    seconds, rest = divmod(row.milliseconds("int_time"), 1000)
    if rest:
        raise UserError(f"{row.where}: int_time must be a whole number of seconds.")
    return seconds


def _read_changes(path: Path, procedure: Procedure) -> dict[int, Step | None]:
    """The step that begins at each listed second; None is outside the operation."""
    steps: dict[str, Step | None] = {step.name: step for step in procedure.steps}
    steps.update(dict.fromkeys(sorted(procedure.outside)))
    changes, previous = {}, 0
    for row in read_table(path, ("int_time", "str_step")):
        time, name = _time(row), spoken(row.text("str_step"))
        if name not in steps:
            raise _not_in_procedure(row, "step", name, steps)
        if time < previous:
            logger.warning(
                "%s goes back from second %d to %d. Steps are taken in the order of time.",
                *(row.where, previous, time),
            )
        changes[time], previous = steps[name], time
    return changes


def _second(row: Row, time: int, step: Step | None, procedure: Procedure) -> Second | None:
    entries = [
        (spoken(row.text(name, allow_empty=True)), spoken(row.text(position, allow_empty=True)))
        for name, position in _SLOTS
        if name in row.cells or position in row.cells
    ]
    if any(code and not name for name, code in entries):
        raise UserError(f"{row.where} has a position without an instrument. Name it.")
    names = {name for name, _ in entries}
    if step is None or names & procedure.outside:
        return None
    real = names - {""} - procedure.no_instrument - procedure.occluded
    instruments = tuple(
        (name, _position(row, code, procedure)) for name, code in entries if code and name in real
    )
    unplaced = any(name in real and not code for name, code in entries)
    return Second(time, step, instruments, bool(names & procedure.occluded), unplaced)


def _position(row: Row, code: str, procedure: Procedure) -> str:
    # A column with blanks comes back from pandas as 3.0.
    code = re.sub(r"^(\d+)[.,]0+$", r"\1", code)
    if code in procedure.positions or not procedure.positions:
        return procedure.positions.get(code, code)
    for name in procedure.positions.values():
        if spoken(name) == code:
            return name
    raise _not_in_procedure(row, "position", code, procedure.positions)


def _not_in_procedure(row: Row, kind: str, name: str, choices: Iterable[str]) -> UserError:
    return UserError(f"{row.where}: {unknown(kind, name, choices)} Or add it to the --procedure.")
