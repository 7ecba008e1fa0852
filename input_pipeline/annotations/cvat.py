"""CVAT's own XML, "for video 1.1" or "for images 1.1", of a job, a task or a project.

Its tracks here are `tags`, `shapes`, and LABEL.ATTRIBUTE for the values of an attribute.
"""

import collections
import contextlib
import dataclasses
import itertools
import re
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple
from xml.etree.ElementTree import Element

from input_pipeline.annotations import clocks, documents
from input_pipeline.annotations.footage import Footage
from input_pipeline.annotations.spans import Annotation, Declared, Found, mostly_single
from input_pipeline.annotations.tracks import GENERIC_LABEL, NAMES_PHASES
from surgical_jax.errors import UserError
from surgical_jax.media.video import is_picture
from surgical_jax.storage.permissions import note_source
from surgical_jax.tables.text_files import open_text

KIND = "a CVAT export"
_SUBSETS = ("train", "training", "val", "valid", "validation", "test", "testing")
_NOT_A_WORD = re.compile(r"true|false|__undefined__|[-\d.]*", re.IGNORECASE)
_FOR_IMAGES = (
    "'CVAT for video' leaves tags out. If they are the phases, export 'CVAT for images 1.1'"
)


class _Name(NamedTuple):
    track: str
    label: str


@dataclasses.dataclass
class _Task:
    """`offset` is what a project's export adds to this task's frame numbers."""

    names: list[str]
    subset: str
    of_pictures: bool
    first: int
    last: int | None
    step: int
    offset: int
    runs: dict[_Name, list[list[int]]] = dataclasses.field(default_factory=dict)
    # Where the tracks start that go on to the end of the task.
    open_ended: list[tuple[_Name, int]] = dataclasses.field(default_factory=list)
    pictures: dict[str, list[_Name]] = dataclasses.field(default_factory=dict)
    declared: list[Declared] = dataclasses.field(default_factory=list)

    def add(self, name: _Name, first: int, stop: int) -> None:
        runs = self.runs.setdefault(name, [])
        if runs and runs[-1][0] <= first <= runs[-1][1]:
            runs[-1][1] = max(runs[-1][1], stop)
        else:
            runs.append([first, stop])

    def fits(self, offset: int) -> bool:
        starts = [run[0] for runs in self.runs.values() for run in runs]
        starts += [frame for _, frame in self.open_ended]
        return all(self.first <= n - offset <= (self.last or n) for n in starts)


def recognises(path: Path, head: str) -> bool:
    if path.suffix.lower() == ".zip" and zipfile.is_zipfile(path):
        with contextlib.suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
            return bool(_members(archive))
    return head.lstrip().startswith("<") and "<annotations" in head


def _members(archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    return [m for m in archive.infolist() if re.fullmatch(r"(.*/)?annotations\.xml", m.filename)]


def _tasks(meta: Element) -> dict[str, _Task]:
    tasks, offset, subset_before = {}, 0, None
    for element in [*meta.iter("task"), *meta.iter("job")]:
        first, subset = int(element.findtext("start_frame") or 0), element.findtext("subset") or ""
        found = re.search(r"step\s*=\s*0*([1-9]\d*)", element.findtext("frame_filter") or "")
        step, size = int(found[1]) if found else 1, int(element.findtext("size") or 0)
        last = int(element.findtext("stop_frame") or 0) or (size and first + (size - 1) * step)
        # A project numbers the frames of each subset's tasks one after another.
        offset, subset_before = offset if subset == subset_before else 0, subset
        names = [element.findtext("source"), meta.findtext("source"), element.findtext("name")]
        tasks[element.findtext("id") or ""] = _Task(
            names=[name for name in names if name],
            subset=subset,
            of_pictures=element.findtext("mode") == "annotation" and not any(names[:2]),
            first=first,
            last=last or None,
            step=step,
            offset=offset,
        )
        offset += first + step * size
    return tasks


def _names(label: str, element: Element) -> list[_Name]:
    """None for a shape that is out of view. A skeleton says so on each of its points."""
    if all(each.get("outside") == "1" for each in element.findall("points") or [element]):
        return []
    values = {a.get("name", ""): (a.text or "").strip() for a in element.findall("attribute")}
    words = {key: text for key, text in values.items() if not _NOT_A_WORD.fullmatch(text)}
    # Most numbers are counts or scores, but phases may be numbered too.
    unnamed = not words and GENERIC_LABEL.fullmatch(label) and NAMES_PHASES.search(label)
    numbers = {
        key: text
        for key, text in values.items()
        if re.fullmatch(r"-?[\d.]+", text)
        and (unnamed or key == "name" or NAMES_PHASES.search(key))
    }
    return [
        _Name("tags" if element.tag == "tag" else "shapes", label),
        *(_Name(f"{label}.{key}", text) for key, text in (words | numbers).items()),
    ]


def _declared(meta: Element, used: set[str], for_video: bool) -> Iterator[Declared]:
    """What the header promises. A label of the type `any` may be a tag."""
    for label in meta.iterfind(".//labels/label"):
        name, kind = label.findtext("name") or "", label.findtext("type") or "any"
        may_be_lost = for_video and kind in ("tag", "any") and name not in used
        remedy = _FOR_IMAGES * may_be_lost
        if kind == "tag" or (may_be_lost and label.find("parent") is None):
            yield Declared("tags", remedy)
        keys = (key.text or "" for key in label.iterfind("attributes/attribute/name"))
        yield from (Declared(f"{name}.{key}", remedy) for key in keys if NAMES_PHASES.search(key))
        if GENERIC_LABEL.fullmatch(name) and name not in used:
            yield Declared(name, remedy)


def _add_track(task: _Task, shapes: list[tuple[int, list[_Name]]]) -> None:
    """A shape holds until the next. CVAT writes one for every frame, or only for keyframes."""
    shapes.sort()
    for (frame, names), (following, _) in itertools.pairwise(shapes):
        for name in names:
            task.add(name, frame, following)
    for frame, names in shapes[-1:]:
        for name in names:
            if len(shapes) > 1 and frame - shapes[-2][0] <= task.step:
                task.add(name, frame, frame + task.step)
            else:
                task.open_ended.append((name, frame))


def _add_image(task: _Task, image: Element) -> None:
    names = [name for each in image for name in _names(each.attrib["label"], each)]
    file = image.get("name", "")
    if task.of_pictures and is_picture(file):
        task.pictures[file] = names
        return
    # With a frame step, `id` counts the frames that were kept, and the name all of the video's.
    numbered = re.fullmatch(r"frame_(\d+)(\.\w+)?", file)
    frame = int(numbered[1] if numbered else image.attrib["id"])
    for name in names:
        task.add(name, frame, frame + task.step)


def _parse(file: IO[Any]) -> list[_Task]:
    """Streams, since every frame of every track is written out: hundreds of MB an operation."""
    tasks: dict[str, _Task] = {}
    parents: list[Element] = []
    shapes: list[tuple[int, list[_Name]]] = []
    meta, used, for_video = Element("meta"), set(), True
    for event, element in documents.xml_events(file):
        if event == "start":
            parents.append(element)
            continue
        parents.pop()
        if len(parents) == 2 and parents[1].tag == "track":
            names = _names(parents[1].attrib["label"], element)
            shapes.append((int(element.attrib["frame"]), names))
            parents[1].remove(element)
        elif len(parents) == 1:
            if element.tag == "meta":
                meta, tasks = element, _tasks(element)
            elif element.tag in ("track", "image"):
                tasks = tasks or {"": _Task([], "", True, 0, None, 1, 0)}
                task = tasks[element.attrib["task_id"] if len(tasks) > 1 else min(tasks)]
                used |= {each.get("label", "") for each in (element, *element)}
                for_video &= element.tag == "track"
                if element.tag == "track":
                    _add_track(task, shapes)
                else:
                    _add_image(task, element)
                shapes = []
            parents[0].remove(element)
    for task in tasks.values():
        task.declared = list(_declared(meta, used, for_video))
    return list(tasks.values())


def _load(path: Path) -> list[_Task]:
    if not zipfile.is_zipfile(path):
        documents.check_size(path, path.stat().st_size, documents.MAX_STREAMED_BYTES)
        with open_text(path) as text:
            return _parse(text)
    note_source(path)
    try:
        with zipfile.ZipFile(path) as archive:
            tasks = []
            for member in _members(archive):
                documents.check_size(path, member.file_size, documents.MAX_STREAMED_BYTES)
                with archive.open(member) as file:
                    tasks += _parse(file)
            return tasks
    except (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError) as error:
        raise UserError(f"{path} cannot be unpacked ({error}). Export it again.") from error


def _video(task: _Task, alone: bool, path: Path, footage: Footage) -> Path:
    """A job's export does not name its video, so the export itself must be named after it."""
    own_name = path.parent.name if path.stem.casefold() == "annotations" else path.stem
    video = footage.find([*task.names, *[own_name] * alone], path)
    if not (task.names or footage.label_fps or footage.info(video)):
        raise UserError(
            f"{path} is the export of a job, which does not name its video, and no video is called "
            f"{own_name!r}. Name the export after the video, and the videos' folder with --videos."
        )
    return video


def _video_spans(
    task: _Task, video: Path, clock: clocks.FrameClock, path: Path, footage: Footage
) -> Iterator[Annotation]:
    info = footage.info(video)
    end = clock(task.last + task.step) if task.last else info.duration_ms if info else None
    watched = clock(task.first), None if info and end and end >= info.duration_ms else end
    for name, frame in task.open_ended:
        start = frame - task.offset
        yield Annotation(video, clock(start), end, name.label, name.track, path, f"frame {start}")
    by_track: dict[str, list[tuple[int, int, str]]] = collections.defaultdict(list)
    for name, runs in task.runs.items():
        by_track[name.track] += [(a - task.offset, b - task.offset, name.label) for a, b in runs]
    tagged = {name.label for name in task.runs if name.track == "tags"}
    for track, labelled in by_track.items():
        of_tags = track == "tags" or track.rpartition(".")[0] in tagged
        marks = of_tags and mostly_single([run[:2] for run in labelled], task.step)
        for first, stop, label in labelled:
            until = None if marks else clock(stop)
            span = Annotation(video, clock(first), until, label, track, path, f"frame {first}")
            yield span._replace(watched=watched)


def read(path: Path, footage: Footage) -> Iterator[Found]:
    tasks = _load(path)
    if not all(task.fits(task.offset) for task in tasks):
        if not all(task.fits(0) for task in tasks):
            raise UserError(
                f"{path} has labels outside the frames of their tasks. Export each task by itself "
                "into one folder, and name that folder."
            )
        tasks = [dataclasses.replace(task, offset=0) for task in tasks]
    subsets = {task.subset.casefold() for task in tasks}
    has_splits = len(subsets) > 1 and subsets <= {*_SUBSETS, "default", ""}
    ends: dict[Path, int] = {}
    subset_of: dict[Path, str] = {}
    for task in tasks:
        yield from task.declared
        spans, split = [], task.subset if has_splits and task.subset.casefold() in _SUBSETS else ""
        for file, names in task.pictures.items():
            picture = footage.find([file, f"images/{task.subset}/{file}"], path, whole_path=True)
            spans += [Annotation(picture, 0, 1000, n.label, n.track, path, file) for n in names]
        if task.runs or task.open_ended:
            video = _video(task, len(tasks) == 1, path, footage)
            if split and subset_of.setdefault(video, split).casefold() != split.casefold():
                raise UserError(
                    f"{path} has {video.name} in the subsets {subset_of[video]} and {split}, so it "
                    "would be both learnt and tested. Move its tasks into one subset in CVAT."
                )
            if clock := clocks.frame_clock(footage, video):
                spans += _video_spans(task, video, clock, path, footage)
                if task.last:
                    ends[video] = max(ends.get(video, 0), clock(task.last + 1))
        yield from (span._replace(split=split) for span in spans)
    clocks.check_frame_rate(footage, path, ends)
