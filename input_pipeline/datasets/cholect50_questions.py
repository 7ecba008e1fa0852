"""CholecT50: labels/VID68.json beside videos/VID68/000016.png.

It has labels but no questions, so these are written here from its phases, triplets and boxes.
"""

import collections
import logging
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from input_pipeline.datasets.question_files import join_pictures
from input_pipeline.question_pairs import Pair
from input_pipeline.question_source import QuestionSource
from input_pipeline.record_writer import Skipped
from input_pipeline.splits import VALIDATION_SHARE
from surgical_jax.errors import UserError
from surgical_jax.files import read_json

logger = logging.getLogger(__name__)

VALIDATION = (8, 12, 29, 50, 78)
TEST = (6, 10, 14, 32, 42, 51, 73, 74, 80, 111)

_INSTRUMENT, _BOX, _VERB, _PHASE = 1, slice(3, 7), 7, 14
_WORDING = {
    "bipolar": "bipolar forceps",
    "carlot triangle dissection": "Calot triangle dissection",
    "null verb": "idle",
    "grasp": "grasping",
    "retract": "retracting",
    "dissect": "dissecting",
    "coagulate": "coagulating",
    "clip": "clipping",
    "cut": "cutting",
    "aspirate": "aspirating",
    "irrigate": "irrigating",
    "pack": "packing",
}
Names = Mapping[str, Mapping[int, str]]


def read_cholect50(folder: Path) -> QuestionSource | None:
    """None if the folder is not laid out like CholecT50."""
    files = {
        int(match[1]): file
        for file in folder.glob("labels/*.json")
        if (match := re.fullmatch(r"VID(\d+)", file.stem, re.IGNORECASE))
    }
    if not files:
        return None
    source = QuestionSource("CholecT50")
    for number, split in _splits(sorted(files)).items():
        file = files[number]
        try:
            asked = _read_labels(file)
        except UserError as error:
            source.skipped.append(Skipped(str(file), str(error)))
        else:
            join_pictures(source, file.stem, split, asked, folder / "videos" / file.stem)
    return source


def _splits(numbers: Sequence[int]) -> dict[int, str]:
    published = {
        number: "validation" if number in VALIDATION else "test" if number in TEST else "train"
        for number in numbers
    }
    if {"train", "validation"} <= set(published.values()):
        return published
    held_out = min(max(round(VALIDATION_SHARE * len(numbers)), 1), len(numbers) - 1)
    logger.warning(
        "This part of CholecT50 lacks the published train or validation operations, so the first "
        "%d of its %d are held out. --validation names others.",
        held_out,
        len(numbers),
    )
    return {n: "validation" if i < held_out else "train" for i, n in enumerate(numbers)}


def _read_labels(file: Path) -> dict[int, tuple[str, list[Pair]]]:
    stored = read_json(file)
    try:
        names = {
            kind: {int(code): _worded(name) for code, name in stored["categories"][kind].items()}
            for kind in ("instrument", "verb", "phase")
        }
        return {
            int(frame): (f"{file}, frame {frame}", _pairs(rows, names))
            for frame, rows in stored["annotations"].items()
        }
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise UserError(
            f"{file} is not a CholecT50 label file, with `categories` and with `annotations` of "
            f"15 numbers a row ({error!r}). Download it again."
        ) from error


def _worded(name: str) -> str:
    name = re.sub("[-_]", " ", name)
    return _WORDING.get(name, name)


def _pairs(rows: Sequence[Sequence[float]], names: Names) -> list[Pair]:
    phases = [names["phase"][int(row[_PHASE])] for row in rows if row[_PHASE] >= 0]
    pairs = [
        Pair("What is the current phase?", f"The current phase is {phase}.", "phase", phase)
        for phase in phases
    ]
    by_instrument = collections.defaultdict(list)
    for row in sorted(rows, key=lambda row: row[_INSTRUMENT]):
        if row[_INSTRUMENT] >= 0:
            by_instrument[names["instrument"][int(row[_INSTRUMENT])]].append(row)
    if rows:
        seen = " and ".join(by_instrument) or "no instrument"
        answer = f"This frame has {'the ' if by_instrument else ''}{seen} in it."
        pairs.append(Pair("What instruments does this frame have?", answer, "instrument", seen))
    for name, its_rows in by_instrument.items():
        for row in its_rows:
            if row[_VERB] >= 0:
                verb = names["verb"][int(row[_VERB])]
                answer = f"The action of the {name} is {verb}."
                pairs.append(Pair(f"What is the action of the {name}?", answer, "activity", verb))
            if place := _quarter(*row[_BOX]):
                answer = f"The {name} can be seen at the {place}."
                pairs.append(Pair(f"Where can the {name} be seen?", answer, "position", place))
    return list(dict.fromkeys(pairs))


def _quarter(left: float, top: float, width: float, height: float) -> str:
    """Where the middle of a box lies, or "" for a row without one."""
    if width <= 0 or height <= 0:
        return ""
    vertical = "top" if top + height / 2 < 0.5 else "bottom"
    return f"{vertical} {'left' if left + width / 2 < 0.5 else 'right'}"
