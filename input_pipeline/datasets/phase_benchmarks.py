"""Finds a phase benchmark in a folder, and joins its labels to its frames by name and number.

A benchmark is a module in `input_pipeline.datasets` with a `PHASE_DATASET`.
"""

import collections
import dataclasses
import importlib
import os
import pkgutil
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path

from tqdm import tqdm

from input_pipeline import datasets
from input_pipeline.phases.instruments import spans_of_seconds
from input_pipeline.phases.labelled_videos import LabelledSet, LabelledVideo, stretches_of
from input_pipeline.records.splits import some_of
from input_pipeline.records.writer import Skipped
from surgical_jax.errors import UserError, unknown
from surgical_jax.media.frame_folders import numbered_frames
from surgical_jax.media.identity import file_stamp
from surgical_jax.media.sources import VIDEO_SUFFIXES
from surgical_jax.media.video import probe
from surgical_jax.tables.labels import find_label
from surgical_jax.tables.quantities import clock_time, counted
from surgical_jax.timeline.track import Track

_DEEPEST_FOLDER = 4


@dataclasses.dataclass(frozen=True)
class PhaseDataset:
    """The patterns match a whole name, whatever its case, and capture the operation's number."""

    name: str
    phases: Sequence[str]
    label_files: Sequence[str]
    media: str
    operation: str
    first_picture: int
    # Time in milliseconds -> the phase's name, or what the file says where that is no known phase.
    read_labels: Callable[[Path], Mapping[int, str]]
    # The number that its label files give to the frame at a time in milliseconds.
    frame_at: Callable[[int], int]
    split_of: Callable[[int], str]
    # The name of the built-in prompts that describe its phases, or "" to use their names.
    prompts: str
    published_operations: int
    published_frames: int | None = None
    instrument_files: Sequence[str] = ()
    # The instruments that a file knows, and those in view at each second that it labels.
    read_instruments: Callable[[Path], tuple[list[str], dict[int, list[str]]]] | None = None
    # The further tracks in a label file.
    read_tracks: Callable[[Path], dict[str, Track]] = lambda _: {}


def name_phases(
    labels: Mapping[int, str], phases: Sequence[str], first_id: int = 0
) -> dict[int, str]:
    """Turns ids and other spellings into the names in `phases`. Anything else is left as it is."""
    names = {str(index): phase for index, phase in enumerate(phases, first_id)}
    for label in set(labels.values()) - names.keys():
        names[label] = find_label(label, phases) or label
    return {key: names[label] for key, label in labels.items()}


def phase_datasets() -> dict[str, PhaseDataset]:
    names = (
        f"{datasets.__name__}.{found.name}" for found in pkgutil.iter_modules(datasets.__path__)
    )
    found = (getattr(importlib.import_module(name), "PHASE_DATASET", None) for name in names)
    return {dataset.name: dataset for dataset in found if dataset}


def phase_dataset(name: str) -> PhaseDataset:
    known = phase_datasets()
    if name.lower() not in known:
        raise unknown("dataset", name, known)
    return known[name.lower()]


def walk(
    root: Path, media: Iterable[str], deepest: int = _DEEPEST_FOLDER
) -> tuple[list[Path], list[Path]]:
    """The files and the folders under `root`, without going into folders of frames."""
    frames, files, folders = re.compile("|".join(media), re.IGNORECASE), [], []
    for folder, subfolders, names in os.walk(root, followlinks=True):
        visible = [name for name in subfolders if not name.startswith((".", "__MACOSX"))]
        deeper = len(Path(folder).relative_to(root).parts) < deepest
        subfolders[:] = [name for name in visible if deeper and not frames.fullmatch(name)]
        folders += [Path(folder, name) for name in visible]
        files += [Path(folder, name) for name in names]
    return sorted(files), sorted(folders)


def _by_number(patterns: Iterable[str], paths: Sequence[Path]) -> dict[int, list[Path]]:
    found = collections.defaultdict(list)
    for pattern in patterns:
        for path in paths:
            if match := re.fullmatch(pattern, path.name, re.IGNORECASE):
                found[int(match[1])].append(path)
    return dict(sorted(found.items()))


def _seconds_on_disk(path: Path, dataset: PhaseDataset) -> Collection[int]:
    if not path.is_dir():
        # The odd frame after the last whole second is no picture in the released frame folders.
        return range(round(probe(path).duration_ms / 1000))
    numbers = numbered_frames(path)
    if numbers and min(numbers) < dataset.first_picture:
        raise UserError(
            f"{path} is numbered from {min(numbers)}, and {dataset.name}'s frames start at "
            f"{dataset.first_picture}. Renumber them, or use the videos."
        )
    return {number - dataset.first_picture for number in numbers}


def _check_length(path: Path, dataset: PhaseDataset, last_ms: int) -> None:
    """One's own labels may be named as a benchmark's are, and count at another rate."""
    info = probe(path)
    slack = 2000 + info.stated_ms / 100
    at_own_rate = dataset.frame_at(last_ms) * 1000 / info.fps
    is_off = abs(last_ms - info.stated_ms) > slack
    if is_off and (last_ms > info.stated_ms or abs(at_own_rate - info.stated_ms) < 1000):
        raise UserError(
            f"Read as {dataset.name}'s, its labels end at {clock_time(last_ms)}, and {path.name} "
            f"at {clock_time(info.stated_ms)}. Use the published video. If the labels are your "
            "own, give them and the video another name."
        )


def _join(
    dataset: PhaseDataset, labels: Mapping[int, str], seconds: Collection[int]
) -> tuple[dict[int, str], list[str]]:
    """Each second's phase, and remarks on whatever did not pair up."""
    labelled = {time // 1000: label for time, label in labels.items() if time % 1000 == 0}
    if max(seconds, default=0) > 1.5 * (max(labelled, default=0) + 1) + 5:
        raise UserError(
            f"Its seconds or pictures go up to {max(seconds):,}, and it has labels for "
            f"{len(labelled):,}. A frame folder must hold one picture a second, numbered 1, 2, 3."
        )
    end, remarks = max(seconds, default=-1) + 1, []
    if spare := sum(time >= end * 1000 for time in labels):
        remarks.append(f"{counted(spare, 'spare label row')} after the last frame")
    if orphans := sorted(second for second in labelled if second < end and second not in seconds):
        remarks.append(f"labels without a frame at second {some_of(orphans)}")
    if unlabelled := sorted(second for second in seconds if second not in labelled):
        remarks.append(f"frames without a label at second {some_of(unlabelled)}")
    if gaps := [s for s in range(end) if s not in labelled and s not in seconds]:
        remarks.append(f"a gap with neither frame nor label at second {some_of(gaps)}")
    joined = {second: labelled[second] for second in seconds if second in labelled}
    strange = collections.Counter(label for label in joined.values() if label not in dataset.phases)
    remarks += [
        f"unknown label {label!r} on {counted(n, 'frame')}" for label, n in strange.most_common(5)
    ]
    return {second: label for second, label in joined.items() if label not in strange}, remarks


def _add_instruments(found: LabelledSet, dataset: PhaseDataset, name: str, file: Path) -> None:
    assert dataset.read_instruments
    try:
        known, seen = dataset.read_instruments(file)
    except UserError as error:
        found.skipped.append(Skipped(str(file), f"{error} {name} keeps its phases."))
        return
    for instrument in known:
        found.instruments(instrument)
    found.in_view[name] = spans_of_seconds(seen, found.instruments)


def _read(dataset: PhaseDataset, files: Sequence[Path], folders: Sequence[Path]) -> LabelledSet:
    label_files = _by_number(dataset.label_files, files)
    instrument_files = _by_number(dataset.instrument_files, files)
    endings = "|".join(map(re.escape, VIDEO_SUFFIXES))
    videos = _by_number([f"{dataset.media}(?:{endings})"], files)
    frames = _by_number([dataset.media], [each for each in folders if any(each.iterdir())])
    media = videos | frames
    found, remarks = LabelledSet(dataset.name, dataset.phases), collections.defaultdict(list)
    for number in sorted(media.keys() - label_files.keys()):
        found.skipped.append(Skipped(str(media[number][0]), "It has no label file."))
    for number, (label_file, *others) in tqdm(label_files.items(), "Reading labels", disable=None):
        if number not in media:
            found.skipped.append(Skipped(str(label_file), "Its video or frame folder is missing."))
            continue
        name, (path, *copies) = dataset.operation.format(number), media[number]
        try:
            seconds = _seconds_on_disk(path, dataset)
            by_time = dataset.read_labels(label_file)
            if not path.is_dir():
                _check_length(path, dataset, max(by_time, default=0))
            labels, problems = _join(dataset, by_time, seconds)
        except UserError as error:
            found.skipped.append(Skipped(name, str(error)))
            continue
        problems += [f"{other} is ignored for another file" for other in (*others, *copies)]
        for problem in problems:
            remarks[problem].append(name)
        if not labels:
            found.skipped.append(
                Skipped(name, f"No frame has a known label: {'; '.join(problems)}.")
            )
            continue
        first = dataset.first_picture if path.is_dir() else None
        split, stamp = dataset.split_of(number), file_stamp(path)
        found.videos.append(
            LabelledVideo(name, name, split, path, stamp, stretches_of(labels), first)
        )
        if tracks := dataset.read_tracks(label_file):
            found.tracks[name] = tracks
        if number in instrument_files:
            _add_instruments(found, dataset, name, instrument_files[number][0])
    published = f"{dataset.published_operations} operations"
    published += f" and {dataset.published_frames:,} frames" if dataset.published_frames else ""
    found.notes.append(
        f"Found {dataset.name}: {counted(len(found.videos), 'operation')} and "
        f"{sum(video.frame_count for video in found.videos):,} labelled frames. "
        f"The published dataset has {published}."
    )
    found.notes += [f"{some_of(names)}: {remark}." for remark, names in remarks.items()]
    return found


def holds_phase_dataset(root: Path) -> bool:
    known = phase_datasets().values()
    files, _ = walk(root, (dataset.media for dataset in known))
    return any(_by_number(dataset.label_files, files) for dataset in known)


def read_phase_dataset(root: Path, name: str | None = None) -> LabelledSet:
    """The benchmark under `root`, told by the names of its label files unless `name` is given."""
    candidates = [phase_dataset(name)] if name else list(phase_datasets().values())
    files, folders = walk(root, (dataset.media for dataset in candidates))
    present = [dataset for dataset in candidates if _by_number(dataset.label_files, files)]
    if len(present) > 1:
        names = " and ".join(dataset.name for dataset in present)
        raise UserError(f"{root} holds {names}. Name one's folder, or choose with --dataset.")
    if not present:
        raise UserError(
            f"{root} holds no label files of {', '.join(each.name for each in candidates)}. Name "
            "the folder that has both the labels and the videos or frames. For your own videos, "
            "name an export of CVAT, Label Studio, ELAN or BORIS, or a table with the columns "
            "video and caption, or video, start, end and label."
        )
    return _read(present[0], files, folders)
