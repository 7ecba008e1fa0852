"""Label Studio's JSON, JSON-MIN and CSV exports. A track is a control tag, by its name.

Videos may have TimelineLabels, VideoRectangle, or Labels on a synchronised Audio tag. Pictures
may have Choices and any labelled regions.
"""

import collections
import csv
import itertools
import json
import re
import urllib.parse
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from input_pipeline.annotations import documents
from input_pipeline.annotations.footage import Footage
from input_pipeline.annotations.spans import Annotation, mostly_single
from input_pipeline.records.splits import some_of
from surgical_jax.errors import UserError
from surgical_jax.media.images import IMAGE_SUFFIXES
from surgical_jax.media.sources import VIDEO_SUFFIXES
from surgical_jax.media.video import is_picture
from surgical_jax.tables.columns import Columns, plain_name
from surgical_jax.tables.reader import find_header, possible_names
from surgical_jax.tables.text_files import HEADER_WITHIN_LINES, bounded_lines, open_text

KIND = "a Label Studio export"
# Label Studio numbers frames at the Video tag's frameRate, whatever the video's own rate is.
DEFAULT_FPS = 24.0


class _Task(NamedTuple):
    """`regions` are pairs of a control's name and a value. `fps` is known if the export says it."""

    name: str
    video: Path
    regions: list[tuple[str, dict[str, Any]]]
    fps: float | None


def recognises(path: Path, head: str) -> bool:
    def has(*keys: str) -> bool:
        return all(re.search(rf'"{key}"\s*:', head) for key in keys)

    if head.lstrip().startswith(("[", "{")):
        full = has("from_name", "value") or has("data", "annotations")
        minimal = has("annotation_id", "lead_time") or has("timelinelabels")
        return (full or minimal) and not has("caption")
    return any(map(_is_header, head.splitlines()[:HEADER_WITHIN_LINES]))


def _is_header(line: str) -> bool:
    names = set(map(plain_name, possible_names(line)))
    return {"annotationid", "leadtime"} <= names and "caption" not in names


def _csv_entries(lines: Iterator[str], path: Path) -> Iterator[dict[str, Any]]:
    """The CSV export is JSON-MIN, with each control's regions as JSON in one cell."""
    header = next(filter(_is_header, lines))
    _, separator, names = find_header([header], Columns(("annotation_id", "lead_time")), path)
    rows = csv.DictReader(lines, names, delimiter=separator)
    try:
        for row in rows:
            cells = {
                key.strip().lower(): str(cell or "").strip() for key, cell in row.items() if key
            }
            yield {k: json.loads(v) if re.match(r"\[\s*\{", v) else v for k, v in cells.items()}
    except csv.Error as error:
        raise UserError(f"{path} cannot be read ({error}). Export it as JSON.") from error


def _entries(path: Path) -> list[dict[str, Any]]:
    with open_text(path) as file:
        if not file.read(4096).lstrip().startswith(("[", "{")):
            file.seek(0)
            return list(_csv_entries(bounded_lines(file, path), path))
    content = documents.load_json(path)
    return content if isinstance(content, list) else [content]


def _file_names(data: Mapping[str, Any]) -> list[str]:
    """From the task's URL, which is never fetched. An upload's name has a random prefix."""
    names = []
    for url in (value for value in data.values() if isinstance(value, str)):
        parts = urllib.parse.urlsplit(url) if re.match(r"\w\w+://|/data/", url) else None
        local = urllib.parse.parse_qs(parts.query).get("d") if parts else None
        name = local[0] if local else urllib.parse.unquote(parts.path) if parts else url
        if name.lower().endswith((*VIDEO_SUFFIXES, *IMAGE_SUFFIXES)):
            upload = re.search(r"upload/(?:\d+/)?([0-9a-f]{8}-([^/]+))$", name)
            names.append(list(upload.groups()[::-1]) if upload else [name])
    return min(names, key=lambda found: is_picture(found[0]), default=[])


def _regions(annotation: Mapping[str, Any]) -> list[tuple[str, dict[str, Any]]]:
    """Results with one id are one region: a box and its labels may be stored apart."""
    regions: dict[Any, tuple[str, dict[str, Any]]] = {}
    for number, result in enumerate(annotation["result"]):
        value = result.get("value", {})  # A relation between regions has none.
        name, earlier = regions.get(result.get("id", number), ("", {}))
        if _labels(earlier) and _labels(value):  # A choice that describes a region.
            regions[number, result["id"]] = result["from_name"], value
        else:
            name = name if _labels(earlier) else result.get("from_name", "")
            regions[result.get("id", number)] = name, earlier | value
    return list(regions.values())


def _labels(value: Mapping[str, Any]) -> list[str]:
    lists = (v for key, v in value.items() if key.endswith("labels") or key == "choices")
    return [str(label) for labels in lists for label in labels]


def _stated_fps(values: Sequence[Mapping[str, Any]]) -> float | None:
    for value in values:
        if value.get("framesCount") and value.get("duration"):
            timed = [key for key in value.get("sequence", []) if key.get("time")]
            if timed:
                return round(float(timed[-1]["frame"]) / float(timed[-1]["time"]), 3)
            return float(value["framesCount"]) / float(value["duration"])
    return None


def _tasks(path: Path, footage: Footage) -> Iterator[_Task]:
    """One annotation of each task: the one marked as ground truth, or else the latest."""
    by_task = collections.defaultdict(list)
    for number, entry in enumerate(_entries(path), 1):
        data = entry["data"] if isinstance(entry.get("data"), dict) else entry
        name = f"task {entry.get('id') or number}"
        if data is entry:
            lists = ((k, v) for k, v in entry.items() if isinstance(v, list))
            regions = [(k, each) for k, v in lists for each in v if isinstance(each, dict)]
            found = [(entry, regions)]
        else:
            annotations = entry.get("annotations") or entry.get("completions") or []
            found = [(each, _regions(each)) for each in annotations]
        for annotation, regions in found:
            if regions and not annotation.get("was_cancelled"):
                rank = annotation.get("ground_truth") is True, annotation.get("updated_at") or ""
                by_task[name].append((rank, data, regions))
    for name, annotations in by_task.items():
        _, data, regions = max(reversed(annotations), key=lambda annotation: annotation[0])
        if not (files := _file_names(data)):
            raise UserError(f"{path}, {name} names no video or picture in its data.")
        fps = footage.label_fps or _stated_fps([value for _, value in regions])
        yield _Task(name, footage.find(files, path), regions, fps)
    if several := [name for name, annotations in by_task.items() if len(annotations) > 1]:
        footage.notes.append(
            f"{some_of(several)}: several annotations. The ground truth is used, else the latest."
        )


def _frame_runs(value: Mapping[str, Any]) -> Iterator[tuple[int, int | None]]:
    """From the first frame up to the stop, counted from 0. None runs to the end of the video."""
    # Label Studio counts from 1, and a range includes its end.
    for each in value.get("ranges", ()):
        first, last = sorted((int(each["start"]), int(each["end"])))
        yield max(first - 1, 0), last
    # A box stays in view from an enabled keyframe up to and including the next disabled one.
    shown_from = None
    for key in sorted(value.get("sequence", ()), key=lambda key: int(key["frame"])):
        shown_from = max(int(key["frame"]) - 1, 0) if shown_from is None else shown_from
        if not key.get("enabled", True):
            yield shown_from, int(key["frame"])
            shown_from = None
    if shown_from is not None:
        yield shown_from, None


def _infer_fps(tasks: Sequence[_Task], path: Path, footage: Footage) -> dict[Path, float]:
    """The export does not hold the frameRate. It shows where the labels end with their videos."""
    infos = {task.video: info for task in tasks if (info := footage.require(task.video))}
    last = {
        task.video: max(stop or first for _, v in task.regions for first, stop in _frame_runs(v))
        for task in tasks
        if task.video in infos
    }
    if not last:
        return {}
    own = {video: info.fps for video, info in infos.items()}
    candidates = [own, *(dict.fromkeys(own, fps) for fps in {DEFAULT_FPS, *own.values()})]

    def shares(rates: Mapping[Path, float]) -> list[float]:
        return [last[v] / rates[v] * 1000 / infos[v].duration_ms for v in last]

    def slack(video: Path) -> float:
        return 0.01 + 1 / max(last[video], 1)

    for rates in candidates:
        gaps = [
            (share - 1) / slack(video) for share, video in zip(shares(rates), last, strict=True)
        ]
        if max(gaps) <= 1 and 2 * sum(abs(gap) <= 1 for gap in gaps) >= len(gaps):
            listed = some_of(sorted({f"{fps:.4g}" for fps in rates.values()}))
            footage.notes.append(
                f"Frames are counted at {listed} a second, at which the labels end with their "
                "videos. --label_fps sets another rate."
            )
            return rates
    if all(abs(fps - DEFAULT_FPS) < 0.03 for fps in own.values()):
        footage.check_frame_rate(path, {v: round(1000 * n / DEFAULT_FPS) for v, n in last.items()})
        return dict.fromkeys(own, DEFAULT_FPS)
    video = next(iter(own))
    raise UserError(
        f"{path} counts frames at the frameRate of the project's Video tag, and does not say what "
        f"that is. State it with --label_fps: {DEFAULT_FPS:g} if the tag has none, even though "
        f"{video.name} has {own[video]:.4g} frames a second."
    )


def _spans(task: _Task, path: Path, footage: Footage) -> Iterator[Annotation]:
    ranges: dict[str, list[Any]] = collections.defaultdict(list)
    for control, value in task.regions:
        ranges[control] += _frame_runs({"ranges": value.get("ranges", ())})
    marks = {control for control, runs in ranges.items() if mostly_single(runs)}
    for control, value in task.regions:
        times: list[tuple[int, int | None]] = [(0, 1000)] * is_picture(task.video)
        if "start" in value and "end" in value:
            times.append(
                (documents.milliseconds(value["start"]), documents.milliseconds(value["end"]))
            )
        for first, stop in _frame_runs(value) if task.fps else ():
            assert task.fps
            info = footage.info(task.video) if stop is None else None
            video_end = info.duration_ms if info else None
            end = documents.milliseconds(stop / task.fps) if stop else video_end
            times.append(
                (documents.milliseconds(first / task.fps), None if control in marks else end)
            )
        for (start, end), label in itertools.product(times, _labels(value)):
            yield Annotation(task.video, start, end, label, control, path, task.name)


def read(path: Path, footage: Footage) -> Iterator[Annotation]:
    tasks = list(_tasks(path, footage))
    stated = {task.fps for task in tasks if task.fps}
    unknown = [t for t in tasks if not t.fps and any(any(_frame_runs(v)) for _, v in t.regions)]
    # One project has one frameRate, so a task with a box speaks for the rest.
    if len(stated) == 1:
        rates = {task.video: min(stated) for task in unknown}
    else:
        rates = _infer_fps(unknown, path, footage)
    for task in tasks:
        yield from _spans(task._replace(fps=task.fps or rates.get(task.video)), path, footage)
