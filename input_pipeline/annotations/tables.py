"""Tables and workbooks that people write themselves: of captioned clips, phases or instruments."""

import collections
import dataclasses
import itertools
import re
from collections.abc import Sequence
from pathlib import Path

from input_pipeline.annotations.footage import Footage
from input_pipeline.annotations.tracks import INSTRUMENT_NAME, PHASE_NAMES
from surgical_jax.errors import UserError
from surgical_jax.tables.reader import read_table, several_sheets
from surgical_jax.tables.rows import Row
from surgical_jax.tables.workbooks import split_sheet

MAX_ROWS = 5_000_000
NEEDED = "the columns video and caption, or for labelled videos video, start, end and label"
OPTIONAL_COLUMNS = ("start", "end", "label", "caption", "operation", "split", "transcript")
_COLUMNS = ("video", *OPTIONAL_COLUMNS, "duration", "time", "instruments", "phase", "instrument")
_ALIASES = {
    "video": (
        *("video file", "video path", "video name", "video id", "file", "file name", "path"),
        *("recording", "image"),
    ),
    "phase": ("phases", "phase name", "surgical phase", "step", "stage", "class", "annotation"),
    "instrument": ("instrument name", "tool", "tool name", "tools"),
    "instruments": (),
    "duration": (),
    "time": (),
}
LABEL_COLUMNS = ("phase", "instrument", *_ALIASES["phase"], *_ALIASES["instrument"])


def _label_column(row: Row) -> str:
    columns = ("label", "phase", "instrument", "instruments")
    return next((column for column in columns if column in row.cells), "")


def _sheets(path: Path) -> dict[str, list[Row]]:
    sheets = collections.defaultdict(list)
    rows = read_table(path, (), _COLUMNS, timed=True, aliases=_ALIASES, all_sheets=True)
    for row in itertools.islice(rows, MAX_ROWS):
        sheets[row.sheet].append(row)
    if next(rows, None):
        raise UserError(f"{path} is over the limit of {MAX_ROWS:,} rows. Split it up.")
    if not sheets:
        raise UserError(f"{path} has no rows.")
    usable = {
        sheet: its
        for sheet, its in sheets.items()
        if ({"video", "caption"} <= its[0].cells.keys())
        or (_label_column(its[0]) and its[0].cells.keys() & {"video", "start", "time"})
    }
    if not usable:
        first = next(iter(sheets.values()))[0]
        has_text = "caption" in first.cells or _label_column(first)
        lacking = "'video' column" if has_text else "'caption' column and no 'label' column"
        raise UserError(f"{path} has no {lacking}. It needs {NEEDED}.")
    return usable


def _with_videos(rows: Sequence[Row], footage: Footage) -> list[Row]:
    """Without a video column, the sheet or the file is named after the video."""
    first, found = rows[0], dict[str, str]()
    own_names = [
        first.sheet,
        re.sub(r"(?i)[-_ ](phase|label|tool|instrument)s?$", "", first.source.stem),
    ]
    if "caption" in first.cells and not (footage.folder or footage.cases):
        return [dataclasses.replace(row, required=("video",)) for row in rows]

    def video(row: Row) -> str:
        if "video" not in first.cells:
            return str(footage.find([*own_names, first.source.stem], first.source))
        path = row.path("video")
        if path.exists() and not (footage.folder or footage.cases):
            return str(path)
        return str(footage.find([row.text("video")], first.source, whole_path=True))

    column, named = _label_column(first), []
    for row in rows:
        if (cell := row.text("video")) not in found:
            found[cell] = video(row)
        cells = {**row.cells, "video": found[cell]}
        if "caption" not in cells and column != "label":
            cells["label"] = cells.pop(column, None)
        named.append(dataclasses.replace(row, cells=cells, required=("video",)))
    return named


def _one_table(path: Path, sheets: dict[str, list[Row]]) -> list[Row]:
    """Sheets about different videos are one table. Of several about the same, one must be meant."""
    videos = [{row.text("video") for row in rows} for rows in sheets.values()]
    kinds = {"caption" in rows[0].cells for rows in sheets.values()}
    if sum(map(len, videos)) == len(set().union(*videos)) and len(kinds) < 2:
        return [row for rows in sheets.values() for row in rows]
    for pattern in PHASE_NAMES:
        if len(named := [name for name in sheets if re.search(pattern, name, re.IGNORECASE)]) == 1:
            return sheets[named[0]]
    raise several_sheets(split_sheet(path)[0], list(sheets))


def read_own_table(path: Path, footage: Footage) -> tuple[list[Row], list[Row]]:
    """The rows of clips or phases, and those of a sheet or a table that is of instruments."""
    others, instruments = {}, []
    for sheet, rows in _sheets(path).items():
        named = INSTRUMENT_NAME.search(sheet) or _label_column(rows[0]).startswith("instrument")
        if named and "caption" not in rows[0].cells:
            instruments += _with_videos(rows, footage)
        else:
            others[sheet] = _with_videos(rows, footage)
    return _one_table(path, others), instruments
