"""The files of the labels folder: the table of reviewed cases, and a draft for each case."""

import collections
import contextlib
import dataclasses
import hashlib
import math
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from input_pipeline.phases.labelled_videos import in_time_order
from surgical_jax.errors import UserError
from surgical_jax.media.cases.case import safe_name
from surgical_jax.media.spans import Segment
from surgical_jax.storage.files import check_format_version, read_json, write_json
from surgical_jax.tables.reader import csv_lines, read_table
from surgical_jax.tables.rows import Row
from surgical_viewer.labels.corrections import Corrections

_COLUMNS = ("video", "start", "end", "label")
_CASE_COLUMNS = ("operation", "split")


@dataclasses.dataclass(frozen=True)
class LabelledCase:
    """`video` is as the table spells it, and `content` its `sampled_hash` where that is known.

    `cells` are the operation and the split, if the user has added such columns.
    """

    video: str
    corrections: Corrections
    content: str = ""
    cells: Mapping[str, str] = dataclasses.field(default_factory=dict)


def _labelled_case(rows: list[Row]) -> LabelledCase:
    stretches = tuple(
        Segment(start / 1000, math.inf if end is None else end / 1000, row.text("label"))
        for start, end, row in in_time_order(rows)
        if row.has("label")
    )
    cells = {name: row.text(name) for row in rows for name in _CASE_COLUMNS if row.has(name)}
    return LabelledCase(rows[0].text("video"), Corrections(stretches, True), cells=cells)


def read_cases(path: Path) -> dict[str, LabelledCase]:
    """By each video's real path. The videos are not opened, and need not exist."""
    rows, real_paths = collections.defaultdict(list), dict[str, str]()
    for row in read_table(path, _COLUMNS, _CASE_COLUMNS, timed=True):
        if (cell := row.text("video")) not in real_paths:
            real_paths[cell] = os.path.realpath(row.path("video"))
        rows[real_paths[cell]].append(row)
    cases = {key: _labelled_case(its_rows) for key, its_rows in rows.items()}
    return {key: case for key, case in cases.items() if case.corrections.stretches}


def _seconds(time: float) -> str:
    return f"{time:.3f}".rstrip("0").rstrip(".") if math.isfinite(time) else ""


def table_text(cases: Iterable[LabelledCase]) -> str:
    cases = list(cases)
    added = [name for name in _CASE_COLUMNS if any(name in case.cells for case in cases)]
    rows = (
        [case.video, _seconds(start), _seconds(end), label, *map(case.cells.get, added)]
        for case in cases
        for start, end, label, *_ in case.corrections.stretches or ()
    )
    return "".join(csv_lines([*_COLUMNS, *added], rows))


FORMAT_VERSION = 1


def _read_draft(path: Path) -> LabelledCase:
    stored = read_json(path)
    check_format_version(stored, FORMAT_VERSION, path)
    try:
        stretches = tuple(Segment(float(a), float(b), str(c)) for a, b, c in stored["segments"])
        return LabelledCase(str(stored["video"]), Corrections(stretches), str(stored["content"]))
    except (KeyError, TypeError, ValueError) as error:
        raise UserError(f"{path} is damaged. Restore it from a copy, or delete it.") from error


class Drafts:
    """`cases` is by each video's real path, as of the last `refresh`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._files: dict[str, tuple[object, str, LabelledCase]] = {}  # Stamp, key and content.
        self.cases: dict[str, LabelledCase] = {}

    def _stamps(self) -> dict[str, object]:
        stamps: dict[str, object] = {}
        for name in sorted(os.listdir(self._folder)) if self._folder.is_dir() else ():  # noqa: PTH208
            if name.endswith(".json") and not name.startswith("."):
                with contextlib.suppress(FileNotFoundError):  # Another viewer has just removed it.
                    stat = (self._folder / name).stat()
                    stamps[name] = stat.st_ino, stat.st_size, stat.st_mtime_ns
        return stamps

    def refresh(self, distrusted: str | None = None) -> bool:
        """Whether any has changed. A `distrusted` key is read whatever its file's stamp says."""
        files = {}
        for name, stamp in self._stamps().items():
            known = self._files.get(name)
            if known is None or known[0] != stamp or known[1] == distrusted:
                case = _read_draft(self._folder / name)
                known = stamp, os.path.realpath(self._folder.parent / case.video), case
            files[name] = known
        changed, self._files = files != self._files, files
        if changed:
            self.cases = {key: case for _, key, case in files.values()}
        return changed

    def replace(self, key: str | None, case: LabelledCase | None) -> None:
        """Writes `case`, if there is one, in place of the draft for `key`, if there is one."""
        name = None
        if case:
            place = hashlib.sha256(case.video.encode()).hexdigest()[:8]
            name = f"{safe_name(Path(case.video).name)}-{place}.json"
            stored = {"video": case.video, "content": case.content}
            # With no "start" or "label" in it, `vidlpro prepare` does not take it for a table.
            stored |= {"segments": [x[:3] for x in case.corrections.stretches or ()]}  # type: ignore[dict-item]
            write_json(self._folder / name, {"format_version": FORMAT_VERSION, **stored})
        for other, (_, its_key, _) in self._files.items():
            if its_key == key and other != name:
                (self._folder / other).unlink(missing_ok=True)
