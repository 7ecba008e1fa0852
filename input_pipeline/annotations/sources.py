"""Reads labels from what the user names: a table, a workbook, an export, or a folder of them."""

import bisect
import collections
import contextlib
import dataclasses
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from types import ModuleType

from input_pipeline.annotations import boris, cvat, elan, label_studio, published
from input_pipeline.annotations.clocks import within_videos
from input_pipeline.annotations.documents import expecting
from input_pipeline.annotations.footage import Footage
from input_pipeline.annotations.further_tracks import TracksByVideo, as_tracks, settled, usual_track
from input_pipeline.annotations.spans import Annotation, Found
from input_pipeline.annotations.table_times import with_start_and_end
from input_pipeline.annotations.tables import (
    LABEL_COLUMNS,
    NEEDED,
    by_track,
    further_spans,
    in_track,
    read_own_table,
)
from input_pipeline.annotations.tracks import INSTRUMENT_NAME, Tracks, one_at_a_time
from input_pipeline.annotations.viewer_drafts import (
    is_stray_table,
    is_viewers,
    refuse_replaced_videos,
)
from input_pipeline.clips.manifest import read_span
from input_pipeline.datasets.phase_benchmarks import (
    holds_phase_dataset,
    phase_datasets,
    read_phase_dataset,
)
from input_pipeline.datasets.table_datasets import TABLE_DATASETS
from input_pipeline.phases.labelled_videos import LabelledSet
from input_pipeline.records.splits import some_of
from input_pipeline.records.store import INFO_FILE
from input_pipeline.records.writer import Skipped
from surgical_jax.errors import UserError, unknown
from surgical_jax.media.cases import Case
from surgical_jax.media.parts import PlacedFile
from surgical_jax.media.sources import walk
from surgical_jax.tables.columns import Columns, plain_name
from surgical_jax.tables.quantities import clock_time, counted
from surgical_jax.tables.reader import possible_names
from surgical_jax.tables.rows import Row
from surgical_jax.tables.workbooks import WORKBOOK_SUFFIXES, first_lines, split_sheet
from surgical_jax.timeline.timeline import TABLE_FILE, read_timeline


def _shifted(
    rows: Sequence[Row], part: PlacedFile, consecutive: bool, alone: bool
) -> Iterator[Row]:
    """`alone`: no other part has rows, so these may run on into the next."""
    spans, length = list(map(read_span, rows)), part.end_ms - part.start_ms
    starts = sorted(start for start, _ in spans) if consecutive else []
    runs_on = alone and max(end or start for start, end in spans) > length
    for row, (start, end) in zip(rows, spans, strict=True):
        following = bisect.bisect_right(starts, start)
        end = end or (starts[following] if following < len(starts) else None)
        if not runs_on:
            # Ends are often rounded up, and would then overlap the next part's first row.
            end = min(end or length, length) if start < length else end
        times = {
            "start": clock_time(part.start_ms + start),
            "end": clock_time(part.start_ms + end) if end else "",
        }
        yield dataclasses.replace(row, cells={**row.cells, **times}, units={})


def _rows_of(
    case: Case, by_file: dict[Path, list[Row]], footage: Footage, consecutive: bool
) -> Iterator[Row]:
    if len(case.parts) == 1 or set(by_file) == {case.path}:
        yield from (row for rows in by_file.values() for row in rows)
    elif footage.require(case.path):
        parts = {part.path.resolve(): part for part in footage.recording(case.path).spans}
        for path, rows in by_file.items():
            part = parts.get(path.resolve())
            yield from _shifted(rows, part, consecutive, len(by_file) == 1) if part else rows


def in_cases(rows: Sequence[Row], footage: Footage, consecutive: bool = False) -> list[Row]:
    """Rows that name a case, or one of its files, come back with its path, times and name.

    Of `consecutive` rows, one without an end lasts until the next in its file.
    """
    if not footage.cases:
        return list(rows)
    found: dict[str, tuple[Path, Case | None]] = {}
    grouped: dict[Case, dict[Path, list[Row]]] = {}
    result = []
    for row in rows:
        if (cell := row.text("video")) not in found:
            found[cell] = row.path("video"), footage.case_with(row.path("video"))
        path, case = found[cell]
        if case:
            grouped.setdefault(case, collections.defaultdict(list))[path].append(row)
        else:
            result.append(row)
    for case, by_file in grouped.items():
        cells = {"video": str(case.path)}
        if not any(row.has("operation") for its in by_file.values() for row in its):
            cells["operation"] = case.name
        for row in _rows_of(case, by_file, footage, consecutive):
            result.append(dataclasses.replace(row, cells={**row.cells, **cells}))
    return result


# Each has a KIND for messages, `recognises(path, head)`, and `read(path, footage)` for its spans.
TOOLS = (cvat, boris, label_studio, elan)
_SUFFIXES = (".eaf", ".boris", ".xml", ".zip", ".json", ".jsonl", ".csv", ".tsv", ".txt")


@dataclasses.dataclass
class Labels:
    """Rows with a video, a start, an end, and a label or a caption. `dataset` is a public one."""

    rows: list[Row]
    instruments: list[Row]
    dataset: str = ""
    tracks: TracksByVideo = dataclasses.field(default_factory=dict)

    @property
    def captioned(self) -> bool:
        return bool(self.rows) and "caption" in self.rows[0].cells


def split_track(source: Path) -> tuple[Path, str]:
    """labels.eaf#Phases is the track Phases of labels.eaf. A workbook keeps its #SHEET."""
    text, (file, sheet) = str(source), split_sheet(source)
    if source.exists():
        return source, ""
    if sheet and file.is_file():
        sheets = {name.casefold() for name, _ in first_lines(file)}
        if sheet.casefold() in sheets or not tool_of(file):
            return source, ""
        if (first := sheet.partition("#")[0]).casefold() in sheets:
            return file.with_name(f"{file.name}#{first}"), sheet[len(first) + 1 :]
    for at in (at for at, letter in enumerate(text) if letter == "#"):
        if Path(text[:at]).exists():
            return Path(text[:at]), text[at + 1 :]
    return source, ""


def _head(path: Path) -> str:
    if path.suffix.lower() == ".zip":
        return ""
    return "\n".join(line for _, line in first_lines(path))


def _tool(path: Path, head: str) -> ModuleType | None:
    return next((tool for tool in TOOLS if tool.recognises(path, head)), None)


def tool_of(path: Path) -> ModuleType | None:
    """The one of `TOOLS` that exported this file."""
    return _tool(path, _head(path))


def _is_label_table(head: str, times: Sequence[str]) -> bool:
    """Whether some line names a time and a label. A folder also holds transcripts and notes."""
    columns = Columns(("label",), times, True, {"label": LABEL_COLUMNS})
    matches = (columns.match(possible_names(line)) for line in head.splitlines()[:100])
    return any(complete and count > 1 for complete, count in matches)


def label_files(
    folder: Path, times: Sequence[str] = ("start", "time")
) -> Iterator[tuple[Path, ModuleType | None]]:
    """The exports under a folder with their tools, and with None its tables of such `times`."""
    for parent, names in walk(folder):
        is_system = any(part.startswith("__") for part in parent.relative_to(folder).parts)
        for name in () if is_system or INFO_FILE in names else sorted(names):
            path = Path(parent, name)
            if name.lower().endswith((*_SUFFIXES, *WORKBOOK_SUFFIXES)) and name[0] not in ".~":
                try:
                    head = _head(path)
                except UserError:  # Reading it in full will say what is wrong with it.
                    yield path, None
                    continue
                if (tool := _tool(path, head)) or _is_label_table(head, times):
                    yield path, tool


def _is_prediction(path: Path) -> bool:
    """Whether it is a model's timeline that nobody has corrected."""
    with contextlib.suppress(UserError):
        if path.name == TABLE_FILE:
            return path.read_bytes() == read_timeline(path.parent).to_csv().encode()
    return False


def _read(
    source: Path, footage: Footage, download: published.Download | None
) -> tuple[Tracks | None, list[Labels]]:
    """The tracks of all exports, and each table's rows. Bad files among many are skipped."""
    if download:
        return Tracks(list(published.read(download, footage)), source), []
    if source.is_dir():
        files = [
            (p, tool) for p, tool in label_files(source) if tool or not is_stray_table(p, source)
        ]
        if not files and is_viewers(source):
            raise UserError(f"{source} has no reviewed case. Tick Reviewed in the viewer.")
        if not files:
            raise UserError(
                f"{source} holds no benchmark, and no labels from CVAT, Label Studio, ELAN or "
                f"BORIS. Name the folder that has them, or a table with {NEEDED}."
            )
        if any(path.name != TABLE_FILE for path, _ in files):  # Else the timelines were meant.
            predicted = [path for path, _ in files if _is_prediction(path)]
            files = [file for file in files if file[0] not in predicted]
            note = f"Left out {counted(len(predicted), 'timeline')} that nobody has corrected."
            footage.notes += [note] * bool(predicted)
        listed = some_of(path.relative_to(source) for path, _ in files)
        footage.notes.append(f"Labels are from {counted(len(files), 'file')}: {listed}.")
    else:
        head = _head(source)
        files = [(source, _tool(source, head))]
        if not files[0][1] and (source.suffix.lower() == ".zip" or head.lstrip()[:1] == "<"):
            raise UserError(
                f"{source} is neither an ELAN file nor a CVAT export. In CVAT, choose the format "
                "'CVAT for images 1.1' for tags, or 'CVAT for video 1.1' for tracks."
            )
    spans: list[Found] = []
    tables, exports = [], 0
    for path, tool in files:
        try:
            if tool:
                with expecting(tool.KIND, path):
                    spans += list(tool.read(path, footage))
                exports += 1
            else:
                rows, instruments = read_own_table(path, footage)
                if path != source and INSTRUMENT_NAME.search(path.stem):
                    rows, instruments = [], [*rows, *instruments]
                elif path != source and (track := usual_track(path.stem)):
                    rows = in_track(rows, track)
                tables.append(Labels(rows, instruments))
        except UserError as error:
            if path == source or len(files) == 1:
                raise
            footage.skipped.append(Skipped(str(path), str(error)))
    return Tracks(spans, source) if exports else None, tables


def _timed(rows: list[Row], footage: Footage, whole: bool) -> list[Row]:
    """A workbook's sheets, like separate files, may each have their own columns and units."""
    by_sheet = collections.defaultdict(list)
    for row in rows:
        by_sheet[row.source, row.sheet].append(row)
    return [row for its in by_sheet.values() for row in with_start_and_end(its, footage, whole)]


def read_benchmark(source: Path, dataset: str | None = None) -> LabelledSet | None:
    """None for labels that `read_labels` reads, whose tables may be named as a benchmark's are."""
    if not source.is_dir() or plain_name(dataset or "") in TABLE_DATASETS:
        return None
    if dataset and dataset.lower() not in (known := [*phase_datasets(), *TABLE_DATASETS]):
        raise unknown("dataset", dataset, known)
    if not (dataset or holds_phase_dataset(source)):
        return None
    found = read_phase_dataset(source, dataset)
    own = not (found.videos or dataset) and any(label_files(source, ["start"]))
    return None if own else found


def read_labels(source: Path, footage: Footage, dataset: str | None = None) -> Labels:
    """The phases or captioned clips in `source`, and any instruments that it names as such."""
    source, names = split_track(source)
    download = published.find_download(source, dataset)
    tracks, tables = _read(source, footage, download)
    if names and not tracks:
        raise UserError(f"{source} has no tracks. Leave out #{names}.")
    labels = Labels([], [], download.dataset.name if download else "")
    tables = [table for table in tables if not (table.captioned and source.is_dir())]
    rows, captioned = [x for table in tables for x in table.rows], any(x.captioned for x in tables)
    rows, tools, further = (rows, [], []) if captioned else by_track(rows)
    tools += [row for table in tables for row in table.instruments]
    labels.rows = in_cases(_timed(rows, footage, not captioned), footage, not captioned)
    labels.instruments = _timed(tools, footage, whole=False)
    spans = [] if captioned else [*further_spans(labels.rows, _timed(further, footage, False))]
    if tracks and (tracks.spans or not (labels.rows or footage.skipped)):
        chosen = tracks.phases(names)
        phases, notes = one_at_a_time(chosen, by_hand=not download)
        taken = set(chosen)
        instruments = [span for span in tracks.instruments() if span not in taken]
        labels.rows += in_cases([span.as_row() for span in phases], footage, consecutive=True)
        labels.instruments += [span.as_row() for span in instruments]
        spans += (others := [] if names else tracks.further(taken))
        footage.notes += [*_describe_choice(tracks, chosen, instruments, others), *notes]
    if not labels.rows:
        if spans and not footage.skipped:
            named = some_of(dict.fromkeys(span.track for span in spans))
            raise UserError(f"{source} has the tracks {named}. Name the main one `phase`.")
        if labels.instruments and not footage.skipped:
            raise UserError(
                f"{source} has instruments only. Name it with --instruments, beside phases."
            )
        raise footage.nothing_usable()
    refuse_replaced_videos(labels.rows, footage)
    if not labels.captioned:
        labels.rows = within_videos(labels.rows, footage)
    skipped = {each.source for each in footage.skipped}
    in_view = [r for r in in_cases(labels.instruments, footage) if r.text("video") not in skipped]
    labels.instruments = within_videos(in_view, footage)
    labels.tracks = _further_tracks(spans, {row.path("video") for row in labels.rows}, footage)
    return labels


def _further_tracks(spans: list[Annotation], videos: set[Path], footage: Footage) -> TracksByVideo:
    spans, exclusive = settled(spans, footage.notes)
    rows = in_cases([span.as_row() for span in spans], footage, consecutive=True)
    found = as_tracks(rows, exclusive)
    if strangers := sorted(video.name for video in found.keys() - videos):
        footage.notes.append(f"{some_of(strangers)}: further tracks but no phases, so left out.")
    return {video: tracks for video, tracks in found.items() if video in videos}


def _describe_choice(tracks: Tracks, *chosen: list[Annotation]) -> Iterator[str]:
    """`chosen` are the phases, the instruments and the further tracks."""
    (phases, instruments, _), used = chosen, [{x.track: None for x in its} for its in chosen]
    text = f"Phases are from the track {some_of(used[0])}"
    text += f", and instruments from {some_of(used[1])}." if instruments else "."
    if rest := [name for name in tracks.spans if name not in used[0] | used[1] | used[2]]:
        text += f" The others are {some_of(rest)}."
    if empty := [name for name, remedy in tracks.empty.items() if remedy]:
        text += f" Nothing could be read from {some_of(empty)}."
    yield text
    every = {span.video.name for spans in tracks.spans.values() for span in spans}
    if without := sorted(every - {span.video.name for span in phases}):
        yield f"{some_of(without)}: nothing in that track, so left out."


def read_instruments(source: Path, footage: Footage, phases: Collection[str] = ()) -> list[Row]:
    """The rows of `--instruments`. An export's labels that are among `phases` are not meant."""
    source, names = split_track(source)
    tracks, tables = _read(source, footage, published.find_download(source))
    rows = [row for table in tables for row in table.instruments]
    rows = _timed(rows or [row for table in tables for row in table.rows], footage, whole=False)
    if rows and not {"start", "end", "label"} <= rows[0].cells.keys():
        raise UserError(f"{source} needs the columns video, start, end and label.")
    rows = in_cases(rows, footage)
    if tracks:
        spans = tracks.instruments(names, phases, required=True)
        rows += in_cases([span.as_row() for span in spans], footage)
    if not rows:
        raise footage.nothing_usable()
    return within_videos(rows, footage)
