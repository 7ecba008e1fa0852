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

from input_pipeline.annotations import clocks, documents
from input_pipeline.annotations.footage import Footage
from input_pipeline.annotations.spans import Annotation, Declared, Found, mostly_single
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
# A task's field that is known to be its frameRate. A field of another name may only describe it.
RATE_FIELD = "label_fps"
_OWN_FIELDS = re.compile(
    r"id|annotator|annotationid|createdat|updatedat|leadtime|agreement|state|.*(fps|rate)"
)
_SERIES = (
    "It is on the axis of a time series, and the export does not tie that to the video. Subtract "
    "the series' first time, and give a table of video, start, end and label in seconds"
)


class _Task(NamedTuple):
    """`regions` are pairs of a control's name and a value. `fps` is known if the export says it.

    `described_fps` is from a field of the task's data, which the Video tag may or may not use.
    """

    name: str
    video: Path
    regions: list[tuple[str, dict[str, Any]]]
    fps: float | None
    described_fps: float | None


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
            yield {
                k: json.loads(v) if re.match(r'\[\s*\{|[\[{]"', v) else v for k, v in cells.items()
            }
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
            # Local files are named from a root that the export does not give. It may be /.
            names.append(
                list(upload.groups()[::-1]) if upload else [name, *[f"/{name}"] * bool(local)]
            )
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
    leaves = [branch[-1] for branch in value.get("taxonomy", ())]
    return [str(label) for labels in (*lists, leaves) for label in labels]


def _minimal_regions(entry: Mapping[str, Any]) -> list[tuple[str, dict[str, Any]]]:
    """JSON-MIN gives a lone choice as plain text, just as it does a field of the task's data."""
    regions, plain = [], []
    for key, cell in entry.items():
        for each in cell if isinstance(cell, list) else [cell]:
            if isinstance(each, dict):
                regions.append((key, each))
            elif each not in (None, "") and not _OWN_FIELDS.fullmatch(plain_name(key)):
                plain += [] if _file_names({key: each}) else [(key, {"choices": [each]})]
    # A video's annotation with no region is an empty one, and must not replace an earlier one.
    return regions + plain if regions or any(map(is_picture, _file_names(entry))) else []


def _rate_in(data: Mapping[str, Any], pattern: str) -> float | None:
    for key, cell in data.items():
        number = str(cell).strip().replace(",", ".")
        if re.fullmatch(pattern, plain_name(key)) and re.fullmatch(r"[1-9]\d{0,2}(\.\d+)?", number):
            return float(number)
    return None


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
            found = [(entry, _minimal_regions(entry))]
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
        fps = fps or _rate_in(data, plain_name(RATE_FIELD))
        described = _rate_in(data, r".*(fps|framerate|framespersecond)|rate")
        yield _Task(name, footage.find(files, path), regions, fps, described)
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


def _infer_fps(
    tasks: Sequence[_Task], path: Path, footage: Footage, described: bool, stated: set[float]
) -> dict[Path, float]:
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
    lengths = {video: clocks.played_ms(footage, video) or 1 for video in infos}
    fixed = [dict.fromkeys(own, fps) for fps in stated or {DEFAULT_FPS, *own.values()}]
    candidates = [own, *fixed]

    def shares(rates: Mapping[Path, float]) -> list[float]:
        return [last[v] / rates[v] * 1000 / lengths[v] for v in last]

    if described:
        candidates = [{t.video: t.described_fps or own[t.video] for t in tasks if t.video in own}]
        if max(shares(candidates[0])) <= 1.01 < max(shares(dict.fromkeys(own, DEFAULT_FPS))):
            return candidates[0]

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
    if all(abs(fps - DEFAULT_FPS) < 0.03 for fps in (*own.values(), *candidates[0].values())):
        ends = {video: round(1000 * frame / DEFAULT_FPS) for video, frame in last.items()}
        clocks.check_frame_rate(footage, path, ends)
        return dict.fromkeys(own, DEFAULT_FPS)
    video = next(iter(own))
    raise UserError(
        f"{path} counts frames at the frameRate of the project's Video tag, and does not say what "
        f"that is. State it with --label_fps: {DEFAULT_FPS:g} if the tag has none, even though "
        f"{video.name} has {own[video]:.4g} frames a second. If tasks differ, give each a field "
        f"{RATE_FIELD} with its rate."
    )


def _rates(tasks: Sequence[_Task], path: Path, footage: Footage) -> dict[Path, float]:
    """Of the tasks that state none. A project has one rate, or a field gives each task its own."""

    def agrees(fps: float | None, other: float | None) -> bool:
        return bool(fps and other and abs(fps / other - 1) < 0.005)

    def own(task: _Task) -> float | None:
        return info.fps if (info := footage.info(task.video)) else None

    known = [task for task in tasks if task.fps]
    unknown = [t for t in tasks if not t.fps and any(any(_frame_runs(v)) for _, v in t.regions)]
    stated = {task.fps for task in known if task.fps}
    described = any(task.described_fps for task in unknown)
    described &= all(agrees(task.fps, task.described_fps) for task in known)
    # A box speaks for the rest, unless its rate may be its task's own and theirs is another.
    hint = (lambda task: task.described_fps) if described else own
    may_vary = all(agrees(task.fps, hint(task)) for task in known)
    if len(stated) == 1 and (not may_vary or all(agrees(min(stated), hint(t)) for t in unknown)):
        return {task.video: min(stated) for task in unknown}
    return _infer_fps(unknown, path, footage, described, stated)


def _spans(task: _Task, path: Path, footage: Footage) -> Iterator[Found]:
    ranges: dict[str, list[Any]] = collections.defaultdict(list)
    for control, value in task.regions:
        ranges[control] += _frame_runs({"ranges": value.get("ranges", ())})
    marks = {control for control, runs in ranges.items() if mostly_single(runs)}
    for control, value in task.regions:
        if "timeserieslabels" in value or "instant" in value:
            yield Declared(control, _SERIES)
            continue
        yield Declared(control)
        times: list[tuple[int, int | None]] = [(0, 1000)] * is_picture(task.video)
        if "start" in value and "end" in value:
            times.append(
                (documents.milliseconds(value["start"]), documents.milliseconds(value["end"]))
            )
        for first, stop in _frame_runs(value) if task.fps else ():
            assert task.fps
            video_end = None if stop else clocks.played_ms(footage, task.video)
            end = documents.milliseconds(stop / task.fps) if stop else video_end
            times.append(
                (documents.milliseconds(first / task.fps), None if control in marks else end)
            )
        for (start, end), label in itertools.product(times, _labels(value)):
            yield Annotation(task.video, start, end, label, control, path, task.name)


def read(path: Path, footage: Footage) -> Iterator[Found]:
    tasks = list(_tasks(path, footage))
    rates = _rates(tasks, path, footage)
    for task in tasks:
        found = _spans(task._replace(fps=task.fps or rates.get(task.video)), path, footage)
        yield from clocks.from_player(found, footage)
