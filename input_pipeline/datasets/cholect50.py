"""CholecT50: 50 cholecystectomies at 1 fps, with phases and (instrument, verb, target) triplets."""

import dataclasses
from pathlib import Path
from typing import Any, NamedTuple

from input_pipeline.datasets import cholec80
from input_pipeline.datasets.phase_benchmarks import PhaseDataset, name_phases
from input_pipeline.phases.instruments import NONE, overlapping_track
from input_pipeline.phases.label_files import read_phase_file
from surgical_jax.errors import UserError
from surgical_jax.media.spans import Segment
from surgical_jax.storage.files import read_json
from surgical_jax.timeline.track import TRIPLETS, Track

_TRIPLET, _INSTRUMENT, _BOX, _VERB, _TARGET, _PHASE = 0, 1, slice(3, 7), 7, 8, 14


class Action(NamedTuple):
    """Names are the file's own, or "". The box is x, y, width and height, in fractions."""

    instrument: str
    verb: str
    target: str
    box: tuple[float, ...] | None


@dataclasses.dataclass(frozen=True)
class FrameLabels:
    phase: str
    actions: list[Action]


def read_annotations(path: Path) -> dict[int, FrameLabels]:
    """The labels of each frame, by the number in its picture's name."""
    content = read_json(path)

    def name(category: str, index: Any) -> str:
        key = str(int(index))
        return content.get("categories", {}).get(category, {}).get(key, key) if index >= 0 else ""

    def action(row: list[Any]) -> Action:
        return Action(
            name("instrument", row[_INSTRUMENT]),
            name("verb", row[_VERB]),
            name("target", row[_TARGET]),
            tuple(row[_BOX]) if min(row[_BOX][2:]) > 0 else None,
        )

    try:
        frames = {
            int(number): FrameLabels(
                name("phase", max((row[_PHASE] for row in rows), default=-1)),
                [action(row) for row in rows if row[_INSTRUMENT] >= 0],
            )
            for number, rows in content["annotations"].items()
        }
    except (AttributeError, LookupError, TypeError, ValueError, OverflowError) as error:
        raise UserError(
            f"{path} is not a CholecT50 label file: its `annotations` must give each frame "
            "number a list of rows of 15 numbers."
        ) from error
    return dict(sorted(frames.items()))


def read_labels(path: Path) -> dict[int, str]:
    """From a label file, or from a table of predictions that is numbered like one."""
    if path.suffix.lower() == ".json":
        phases = {number: frame.phase for number, frame in read_annotations(path).items()}
    else:
        phases = read_phase_file(path).labels
    return name_phases({n * 1000: phase for n, phase in phases.items() if phase}, cholec80.PHASES)


def read_instruments(path: Path) -> tuple[list[str], dict[int, list[str]]]:
    frames = read_annotations(path).items()
    seen = {second: [action.instrument for action in each.actions] for second, each in frames}
    known = read_json(path).get("categories", {}).get("instrument", {})
    return list(map(str, known.values())), seen


def read_tracks(path: Path) -> dict[str, Track]:
    """The triplets, by the file's own names, such as "grasper,retract,gallbladder"."""
    content = read_json(path) if path.suffix.lower() == ".json" else {}
    if not (names := content.get("categories", {}).get("triplet")):
        return {}
    # Every labelled second is first marked as checked.
    segments = [
        Segment(int(second), int(second) + 1, label)
        for second, rows in content["annotations"].items()
        for label in (NONE, *(names.get(str(int(row[_TRIPLET])), NONE) for row in rows))
    ]
    return {TRIPLETS: overlapping_track({"": segments}, list(names.values()))}


PHASE_DATASET = PhaseDataset(
    name="cholect50",
    phases=cholec80.PHASES,
    label_files=(r"VID(\d+)\.json",),
    media=r"VID(\d+)",
    operation="VID{:02}",
    first_picture=0,
    read_labels=read_labels,
    frame_at=lambda time_ms: time_ms // 1000,
    # Operations are numbered as in Cholec80: sharing its split prevents leaks between the two.
    split_of=cholec80.split_of,
    prompts="cholec80",
    published_operations=50,
    instrument_files=(r"VID(\d+)\.json",),
    read_instruments=read_instruments,
    read_tracks=read_tracks,
)
