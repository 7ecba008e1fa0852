"""The folder of corrections, which several viewers and a spreadsheet may all be writing to.

labels.csv has the reviewed cases, and is the truth about them. Every save also goes to a draft,
first. So a kill between the two writes loses nothing that was saved before, and a case whose rows
leave the table is still there, as not reviewed.
"""

import collections
import contextlib
import dataclasses
import itertools
import logging
import os
import re
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Protocol

from surgical_jax.errors import UserError
from surgical_jax.media.cases.case import Case, safe_name
from surgical_jax.media.identity import is_replaced
from surgical_jax.storage.files import (
    LOCK_FILE,
    check_format_version,
    exclusive,
    keep_copy,
    read_json,
    refuse_existing,
    whole_file,
    write_json,
    write_text,
)
from surgical_jax.storage.permissions import note_source
from surgical_viewer.labels.corrections import Corrections, clean_label
from surgical_viewer.labels.stored import (
    FORMAT_VERSION,
    Drafts,
    LabelledCase,
    read_cases,
    table_text,
)

logger = logging.getLogger(__name__)

TABLE, DRAFTS, MODEL, INFO = "labels.csv", "drafts", "model", "viewer.json"
REPLACED = "replaced"
MAX_TABLE_MB = 64
MAX_PHASES = 100
_UNCORRECTED = Corrections()
_NUMBERED = re.compile(r" \(\d+\)(?=\.\w+$)")  # As the second upload of one name is.


class Video(Protocol):
    """`name` is its file's only if no other case has that. An upload's `path` is temporary."""

    name: str
    case: Case
    path: Path
    real_path: str
    uploaded: bool

    def content(self) -> str: ...


class StaleRevision(UserError):
    def __init__(self) -> None:
        super().__init__(
            f"This case has been changed in another tab or viewer, or in {TABLE}. Your last edit "
            "was not saved."
        )


class LabelFolder:
    """`generation` rises whenever its content changes, and `problem` says why it is unreadable.

    `notices` say which corrections have been replaced or set aside since the start.
    """

    def __init__(self, path: Path) -> None:
        self.path, self.generation, self.problem = path.absolute(), 0, ""
        self.phases: list[str] = []
        self.notices: dict[str, None] = {}
        self._lock, self._drafts = threading.RLock(), Drafts(self.path / DRAFTS)
        self._table_bytes: bytes | None = None
        self._reviewed: dict[str, LabelledCase] = {}
        self._cases: dict[str, LabelledCase] = {}
        self._by_name: dict[str, list[str]] = {}
        self._claim()
        self._read()

    def _claim(self) -> None:
        if self.path.is_file():
            raise UserError(f"{self.path} is a file. Name a folder for --labels.")
        refuse_existing(self.path, overwrite=True)
        taken = [name for name in (DRAFTS, MODEL) if (self.path / name).exists()]
        if not (self.path / INFO).exists():
            if taken:
                raise UserError(
                    f"{self.path / taken[0]} was not made by the viewer, which would write to it. "
                    "Name another folder for --labels."
                )
            write_json(self.path / INFO, {"format_version": FORMAT_VERSION, "phases": []})

    def _read_phases(self) -> None:
        path = self.path / INFO
        info = read_json(path)
        check_format_version(info, FORMAT_VERSION, path)
        if not isinstance(info.get("phases"), list):
            raise UserError(f"{path} is damaged: its phases must be a list of names.")
        self.phases = list(map(str, info["phases"]))

    def _read_table(self) -> bool:
        path, found = self.path / TABLE, None
        if path.exists():
            if path.stat().st_size > MAX_TABLE_MB * 2**20:
                raise UserError(f"{path} is over the limit of {MAX_TABLE_MB} MB.")
            note_source(path)
            found = path.read_bytes()
        if found == self._table_bytes:
            return False
        self._reviewed = {} if found is None else read_cases(path)
        self._table_bytes = found
        return True

    def _read(self, distrusted: str | None = None) -> None:
        self._read_phases()
        # After a failure, one of the two may have been read and not yet merged.
        is_new_table = self._read_table()
        if is_new_table | self._drafts.refresh(distrusted) or self.problem:
            self._merge()
        # A spreadsheet that was left open saves the rows as they were when it opened them.
        for key, row in self._reviewed.items() if is_new_table else ():
            draft = self._drafts.cases.get(key, row)
            if draft.corrections.stretches != row.corrections.stretches:
                self._keep(draft, f"{TABLE} has changed the corrections of {Path(key).name}")

    def _keep(self, case: LabelledCase, why: str) -> None:
        """Writes corrections that are about to be replaced, as rows to paste into the table."""
        name = f"{safe_name(Path(case.video).name)}-{case.corrections.revision[:8]}.csv.bak"
        if not (self.path / REPLACED / name).exists():
            write_text(self.path / REPLACED / name, table_text([case]))
            self._tell(f"{why}. The earlier ones are kept in {REPLACED}/{name}.")

    def _tell(self, notice: str) -> None:
        if notice not in self.notices:
            self.notices[notice] = None
            logger.warning("%s", notice)

    def _merge(self) -> None:
        cases, by_name = dict(self._drafts.cases), collections.defaultdict(list)
        for key, case in self._reviewed.items():
            cases[key] = dataclasses.replace(case, content=cases.get(key, case).content)
        for key, case in cases.items():
            name = Path(key).name
            for spelling in {name, _NUMBERED.sub("", name) if case.content else name}:
                by_name[spelling].append(key)
        self._cases, self._by_name, self.generation = cases, by_name, self.generation + 1

    def refresh(self, distrusted: str | None = None) -> None:
        """Takes in what others have written. If that is unreadable, the last good state stays."""
        with self._lock:
            try:
                self._read(distrusted)
                self.problem = ""
            except (UserError, OSError) as error:
                self.problem = str(error)

    @contextlib.contextmanager
    def writing(self, key: str | None = None) -> Iterator[None]:
        """Keeps other viewers out, and starts from what is on the disk."""
        waiting = f"Another viewer is saving to {self.path}. Waiting for it."
        with self._lock, exclusive(self.path / LOCK_FILE, waiting, wait=True, quiet=True):
            self.refresh(key)
            if self.problem:
                raise UserError(f"Nothing can be saved until this is put right: {self.problem}")
            try:
                yield
            finally:
                self.refresh(key)

    def _key_of(self, video: Video) -> str | None:
        """An upload is known by its content, and so is a video that has been moved."""
        if video.uploaded:
            same = (key for key, case in self._cases.items() if case.content == video.content())
            return next(same, None)
        if video.real_path in self._cases:
            return video.real_path
        gone = [key for key in self._by_name.get(video.path.name, ()) if not os.path.exists(key)]  # noqa: PTH110
        for key in gone:
            if content := self._cases[key].content:
                with contextlib.suppress(UserError):
                    if content == video.content():
                        return key
            elif len(gone) == 1 and video.name == video.path.name:
                return key  # The user's own rows, found by name as `vidlpro prepare` would.
        return None

    def find(self, video: Video) -> LabelledCase | None:
        """None also if other footage has taken the place of that which was labelled."""
        with self._lock:
            found = self._cases.get(self._key_of(video) or "")
            if found and not video.uploaded and is_replaced(video.case, found.content):
                unused = f"{video.name} has changed since it was labelled. Its labels are not used."
                remedy = f" If they still hold, delete its file in {DRAFTS}/."
                self._tell(unused + remedy * found.corrections.reviewed)
                return None
            return found

    def corrections(self, video: Video) -> Corrections:
        return found.corrections if (found := self.find(video)) else _UNCORRECTED

    def _spelling(self, video: Video, before: LabelledCase | None) -> str:
        """How the table names it. An upload has a name, and no place that will last."""
        if not video.uploaded:
            inside = video.path.is_relative_to(self.path)
            return str(video.path.relative_to(self.path) if inside else video.path)
        if before:
            return before.video
        numbered = (f"{video.path.stem} ({n}){video.path.suffix}" for n in itertools.count(2))
        names = itertools.chain([video.name], numbered)
        return next(n for n in names if n not in self._by_name and not (self.path / n).exists())

    def save(self, video: Video, revision: str, corrections: Corrections) -> None:
        """Raises StaleRevision unless `revision` is that of the case's present corrections."""
        with self._lock, self.writing(self._key_of(video)):
            key, before = self._key_of(video), self.find(video)
            if revision != (before.corrections if before else _UNCORRECTED).revision:
                raise StaleRevision
            earlier = self._cases.get(key or "")
            if earlier and (not before or corrections.stretches is None):
                self._keep(earlier, f"The corrections of {video.name} were started afresh")
            spelling, cells = self._spelling(video, before), before.cells if before else {}
            case = LabelledCase(spelling, corrections, video.content(), cells)
            self._drafts.replace(key, None if corrections.stretches is None else case)
            if corrections.reviewed or key in self._reviewed:
                new_key, reviewed = os.path.realpath(self.path / spelling), dict(self._reviewed)
                reviewed[new_key] = case
                if key != new_key:
                    reviewed.pop(key or "", None)
                self._write_table({k: c for k, c in reviewed.items() if c.corrections.reviewed})

    def _write_table(self, reviewed: dict[str, LabelledCase]) -> None:
        path, text = self.path / TABLE, table_text(reviewed.values()).encode()
        if self._table_bytes and self._table_bytes != table_text(self._reviewed.values()).encode():
            keep_copy(path)  # It has other columns, or another layout.
        with whole_file(path) as draft:
            draft.write_bytes(text)
        self._table_bytes, self._reviewed = text, reviewed
        self._merge()

    def name_phases(self, names: Sequence[object]) -> None:
        if len(names) > MAX_PHASES:
            raise UserError(f"Name up to {MAX_PHASES} phases.")
        phases = list(dict.fromkeys(map(clean_label, names)))
        with self.writing():
            write_json(self.path / INFO, {"format_version": FORMAT_VERSION, "phases": phases})
