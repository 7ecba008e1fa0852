"""CholecT50: labels/VID68.json beside videos/VID68/000016.png.

It has labels but no questions, so these are written here from its phases, triplets and boxes.
"""

import logging
import re
from collections.abc import Sequence
from pathlib import Path

from input_pipeline.datasets.cholect50 import FrameLabels, read_annotations
from input_pipeline.datasets.question_files import join_pictures
from input_pipeline.questions.pairs import Pair, QuestionSource
from input_pipeline.records.splits import VALIDATION_SHARE
from input_pipeline.records.writer import Skipped
from surgical_jax.errors import UserError

logger = logging.getLogger(__name__)

VALIDATION = (8, 12, 29, 50, 78)
TEST = (6, 10, 14, 32, 42, 51, 73, 74, 80, 111)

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
            frames = read_annotations(file)
        except UserError as error:
            source.skipped.append(Skipped(str(file), str(error)))
        else:
            asked = {n: (f"{file}, frame {n}", _pairs(labels)) for n, labels in frames.items()}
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


def _worded(name: str) -> str:
    name = re.sub("[-_]", " ", name)
    return _WORDING.get(name, name)


def _pairs(labels: FrameLabels) -> list[Pair]:
    pairs = []
    if phase := _worded(labels.phase):
        answer = f"The current phase is {phase}."
        pairs.append(Pair("What is the current phase?", answer, "phase", phase))
    actions = sorted(labels.actions, key=lambda action: action.instrument)
    if actions or phase:
        names = dict.fromkeys(_worded(action.instrument) for action in actions)
        seen = " and ".join(names) or "no instrument"
        answer = f"This frame has {'the ' if names else ''}{seen} in it."
        pairs.append(Pair("What instruments does this frame have?", answer, "instrument", seen))
    for action in actions:
        name = _worded(action.instrument)
        if verb := _worded(action.verb):
            answer = f"The action of the {name} is {verb}."
            pairs.append(Pair(f"What is the action of the {name}?", answer, "activity", verb))
        if action.box:
            place = _quarter(*action.box)
            answer = f"The {name} can be seen at the {place}."
            pairs.append(Pair(f"Where can the {name} be seen?", answer, "position", place))
    return list(dict.fromkeys(pairs))


def _quarter(left: float, top: float, width: float, height: float) -> str:
    """Where the middle of a box lies."""
    vertical = "top" if top + height / 2 < 0.5 else "bottom"
    return f"{vertical} {'left' if left + width / 2 < 0.5 else 'right'}"
