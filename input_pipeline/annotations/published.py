"""Reads a public dataset of tables, as it is downloaded, by its description."""

import collections
import contextlib
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from input_pipeline.annotations import clocks, documents
from input_pipeline.annotations.footage import Footage
from input_pipeline.annotations.spans import Annotation
from input_pipeline.datasets.phase_benchmarks import walk
from input_pipeline.datasets.table_datasets import TABLE_DATASETS, Table, TableDataset
from input_pipeline.records.writer import Skipped
from surgical_jax.errors import UserError
from surgical_jax.tables.columns import plain_name
from surgical_jax.tables.quantities import NumberReader, counted
from surgical_jax.tables.reader import read_table, split_each_way
from surgical_jax.tables.rows import Row
from surgical_jax.tables.workbooks import first_lines

# MultiBypass140 keeps its folds this deep, and a download may be unpacked into a folder of its own.
_DEEPEST_FOLDER = 7


class Download(NamedTuple):
    """`files` are all that lie with the labels, those nearest the top first."""

    dataset: TableDataset
    source: Path
    files: list[Path]

    def named(self, pattern: str) -> list[Path]:
        return [path for path in self.files if re.fullmatch(pattern, path.name, re.IGNORECASE)]

    def files_of(self, table: Table) -> list[Path]:
        return [p for p in self.named(table.files) if self.source.is_dir() or p == self.source]


class _Run(NamedTuple):
    """In the dataset's own unit of time."""

    first: float
    stop: float | None
    label: str
    place: str


def _rows(path: Path, table: Table) -> Iterator[Row]:
    if not table.key:
        # With no header, the columns that the description does not name must be counted too.
        lines = first_lines(path) if table.flags else ()
        width = max((len(re.split("[,;\t|]", line)) for _, line in lines), default=0)
        spare = [f"column {n + 1}" for n in range(len(table.columns), width)]
        yield from read_table(path, [*table.columns, *spare], header_optional=table.headless)
        return
    with documents.expecting(f"a list of {table.key}", path):
        for number, cells in enumerate(documents.load_json(path)[table.key], 1):
            place = f"entry {number} of {table.key}"
            yield Row(path, 0, dict(cells), table.columns, NumberReader(), place=place)


def _is_of(path: Path, table: Table) -> bool:
    """One's own table may have such a name, and so do JIGSAWS' kinematics."""
    with contextlib.suppress(UserError):
        for row in _rows(path, table):
            return all(row.number(column) >= 0 for column in (table.id, table.start) if column)
    return False


def find_download(source: Path, name: str | None = None) -> Download | None:
    """The dataset whose label files `source` is or holds. With a `name`, only that one."""
    wanted = [x for x in TABLE_DATASETS.values() if plain_name(name or x.name) == x.name]
    if not (wanted and source.exists()):
        return None
    files = walk(source, (), _DEEPEST_FOLDER)[0] if source.is_dir() else source.parent.iterdir()
    files, found = sorted(files, key=lambda path: (len(path.parts), path)), []
    for dataset in wanted:
        download, table = Download(dataset, source, files), next(iter(dataset.tracks.values()))
        # One table for all videos is told from one's own by the file that names its ids.
        if name or not table.id or download.named(str(table.names)):
            paths = download.files_of(table)
            found += [download] * any(name or _is_of(path, table) for path in paths)
    if len(found) > 1:
        names = " and ".join(each.dataset.name for each in found)
        raise UserError(f"{source} holds {names}. Name one's folder, or choose with --dataset.")
    if name and not found:
        raise UserError(f"{source} holds no label files of {name}. Name the folder that has them.")
    return next(iter(found), None)


def _names(download: Download, table: Table) -> Mapping[int, str]:
    """Such a file starts each line with an id and its name."""
    if not isinstance(table.names, str) or not table.names:
        return table.names or {}
    for path in download.named(table.names):
        rows = (cells for _, line in first_lines(path) for cells in split_each_way(line).values())
        pairs = [cells[:2] for cells in rows if cells[1:] and re.fullmatch(r"-?\d+ *", cells[0])]
        return {int(number): name for number, name in pairs}
    file = re.sub(r"[?\\]", "", table.names).replace("[ct]", "c")
    raise UserError(
        f"{download.source} lacks {file}, which names the ids. Put it beside the labels."
    )


def _labels(row: Row, table: Table, names: Mapping[int, str]) -> list[str]:
    if table.flags:
        return [column for column in table.labels if row.integer(column)]
    if not table.names:
        return [row.text(column) for column in table.labels]
    ids = [number for number in map(row.integer, table.labels) if number >= table.lowest]
    for number in ids:
        if number not in names:
            raise UserError(f"{row.where}: no name is known for the id {number}.")
    return [names[number] for number in ids]


def _over(runs: Iterable[_Run]) -> list[_Run]:
    """A later row wins, as MultiBypass140's `out_of_body` does over the phase around it."""
    kept: list[_Run] = []
    for run in runs:
        assert run.stop is not None
        if run.stop > run.first:
            before = [
                x._replace(stop=min(x.stop or 0, run.first)) for x in kept if x.first < run.first
            ]
            after = [
                x._replace(first=max(x.first, run.stop)) for x in kept if (x.stop or 0) > run.stop
            ]
            kept = [*before, run, *after]
    return kept


def _runs(
    rows: Iterable[Row], table: Table, names: Mapping[int, str], from_one: bool
) -> list[_Run]:
    runs: list[_Run] = []
    latest: dict[str, int] = {}
    for row in rows:
        first = row.integer(table.start) if table.sampled else row.number(table.start) - from_one
        stop = row.number(table.end) if table.end else first + 1 if table.sampled else None
        for label in _labels(row, table, names):
            if table.sampled and label in latest and runs[latest[label]].stop == first:
                runs[latest[label]] = runs[latest[label]]._replace(stop=stop)
            else:
                latest[label] = len(runs)
                runs.append(_Run(first, stop, label, row.position))
    if table.end:
        runs = _over(runs)
    elif not table.sampled:
        runs = list({run.first: run for run in runs}.values())
    gaps = ((a.stop or 0, b.first) for a, b in itertools.pairwise(runs) if table.between)
    return runs + [_Run(a, b, table.between, "between rows") for a, b in gaps if a < b]


def _by_operation(
    download: Download, table: Table, footage: Footage
) -> Iterator[tuple[str, Path, list[_Run]]]:
    """Each id with its file and runs. Of files with one id, the first that can be read counts."""
    paths = collections.defaultdict(list)
    for path in download.files_of(table):
        found = re.fullmatch(table.files, path.name, re.IGNORECASE)
        paths["".join(found.groups() if found else ())].append(path)
    for its_id, candidates in paths.items():
        path = next((each for each in candidates if _is_of(each, table)), candidates[0])
        try:
            names = _names(download, table)
            groups: Mapping[str, Iterable[Row]] = {its_id: _rows(path, table)}
            if table.id:
                groups = listed = collections.defaultdict[str, list[Row]](list)
                for row in _rows(path, table):
                    listed[str(row.integer(table.id))].append(row)
            from_one = download.dataset.from_one
            yield from [
                (x, path, _runs(rows, table, names, from_one)) for x, rows in groups.items()
            ]
        except UserError as error:
            footage.skipped.append(Skipped(str(path), str(error)))


def _video(download: Download, its_id: str, labels: Path, footage: Footage) -> Path:
    """Of copies, such as HeiChole's in HD, the one nearest the labels. It may not exist."""
    source, names = download.source, [name.format(its_id) for name in download.dataset.videos]
    root = footage.folder or (source if source.is_dir() else source.parent)
    for name in names:
        if found := footage.files_named(name, root):
            return min(found, key=lambda path: len(Path(os.path.relpath(path, labels)).parts))
    return root / f"{names[0]}.mp4"


def _clock(dataset: TableDataset, video: Path, footage: Footage) -> clocks.FrameClock | None:
    if per_second := dataset.per_second:
        return lambda count: round(count * 1000 / per_second)
    return clocks.frame_clock(footage, video)


def read(download: Download, footage: Footage) -> Iterator[Annotation]:
    dataset, split_of = download.dataset, download.dataset.splits(download.files)
    known: dict[Path, clocks.FrameClock | None] = {}
    for track, table in dataset.tracks.items():
        for its_id, path, runs in _by_operation(download, table, footage):
            video = _video(download, its_id, path, footage)
            if video not in known:
                known[video] = _clock(dataset, video, footage)
            if clock := known[video]:
                about = dataset.operation(its_id), split_of(its_id)
                for first, stop, label, place in runs:
                    end = None if stop is None else clock(stop)
                    yield Annotation(video, clock(first), end, label, track, path, place, *about)
        if not known:
            raise footage.nothing_usable()
    footage.notes.append(
        f"Found {dataset.name}: labels of {counted(len(known), 'video')}. The published dataset "
        f"has {dataset.published_videos}."
    )
