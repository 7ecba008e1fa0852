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
import statistics
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Protocol

from input_pipeline.records.splits import some_of
from surgical_jax.errors import UserError
from surgical_jax.media.cases.case import Case, safe_name
from surgical_jax.media.identity import is_replaced
from surgical_jax.storage.cache import digest
from surgical_jax.storage.files import (
    LOCK_FILE,
    exclusive,
    keep_copy,
    refuse_existing,
    whole_file,
    write_text,
)
from surgical_jax.storage.permissions import note_source
from surgical_jax.tables.labels import FirstSpelling
from vidlpro_jax.labels.corrections import Corrections, clean_label
from vidlpro_jax.labels.naming import Naming, distinct, read_naming, spelt_as
from vidlpro_jax.labels.stored import (
    Drafts,
    LabelledCase,
    read_cases,
    table_text,
    with_namesakes_apart,
)

logger = logging.getLogger(__name__)

TABLE, DRAFTS, MODEL, INFO = "labels.csv", "drafts", "model", "viewer.json"
REPLACED, ANSWERS = "replaced", "answers"
MAX_TABLE_MB = 64
MAX_PHASES = 100
HOW_TO_MERGE = "To merge it into another phase, give it that one's name."
# Videos that lie further up than this are not in one study's folder with their labels.
_MOST_FOLDERS_UP = 3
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


class WouldMerge(UserError):
    def __init__(self, old: str, new: str) -> None:
        super().__init__(f"There is a phase “{new}” already. Merge “{old}” into it, in every case?")


@dataclasses.dataclass(frozen=True)
class _Merge:
    """What there was before two phases were merged."""

    naming: Naming
    cases: Mapping[str, LabelledCase]


def _in_order_of_time(cases: Iterable[LabelledCase]) -> list[str]:
    """Their phases, by when each first begins, on average."""
    starts = collections.defaultdict(list)
    for case in cases:
        firsts = {str(x.label): x.start for x in reversed(case.corrections.stretches or ())}
        for label, start in firsts.items():
            starts[label].append(start)
    return sorted(starts, key=lambda label: statistics.fmean(starts[label]))


class LabelFolder:
    """`generation` rises whenever its content changes, and `problem` says why it is unreadable.

    `notices` say which corrections have been replaced or set aside since the start. `used` are the
    phases of all corrections. `videos` are those that the viewer lists. Opening it `read_only`
    writes nothing, and it may then be a folder with only a table.
    """

    def __init__(self, path: Path, videos: Sequence[Video] = (), read_only: bool = False) -> None:
        self.path, self.generation, self.problem = path.absolute(), 0, ""
        self.naming, self.used = Naming(), list[str]()
        self.notices: dict[str, None] = {}
        self._lock, self._drafts = threading.RLock(), Drafts(self.path / DRAFTS)
        self._listed = {video.real_path for video in videos}
        self._table_bytes: bytes | None = None
        self._reviewed: dict[str, LabelledCase] = {}
        self._cases: dict[str, LabelledCase] = {}
        self._discarded: dict[str, LabelledCase] = {}
        self._by_name: dict[str, list[str]] = {}
        self._last_merge: _Merge | None = None
        self._is_bare = read_only and not (self.path / INFO).exists()
        if not read_only:
            self._claim()
        self._read(keeping=not read_only)
        if not read_only and self._moved(videos):  # So that `vidlpro prepare` finds them too.
            with contextlib.suppress(UserError, OSError), self.writing():
                self._store(self._moved(videos))

    def _claim(self) -> None:
        if self.path.is_file():
            raise UserError(f"{self.path} is a file. Name a folder for --labels.")
        refuse_existing(self.path, overwrite=True)
        taken = [name for name in (DRAFTS, MODEL, ANSWERS) if (self.path / name).exists()]
        if not (self.path / INFO).exists():
            if taken:
                raise UserError(
                    f"{self.path / taken[0]} was not made by the viewer, which would write to it. "
                    "Name another folder for --labels."
                )
            Naming().write(self.path / INFO)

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

    def _read(self, distrusted: str | None = None, keeping: bool = True) -> None:
        before = self.naming
        self.naming = before if self._is_bare else read_naming(self.path / INFO)
        # After a failure, one of the three may have been read and not yet merged.
        is_new_table = self._read_table()
        if is_new_table | self._drafts.refresh(distrusted) or self.problem or before != self.naming:
            self._merge()
        # A spreadsheet that was left open saves the rows as they were when it opened them.
        for key, row in self._reviewed.items() if is_new_table and keeping else ():
            draft = self._drafts.cases.get(key, row)
            if dataclasses.replace(draft.corrections, reviewed=True) != row.corrections:
                self._keep(draft, f"{TABLE} has changed the corrections of {Path(key).name}")

    def _keep(self, case: LabelledCase, why: str) -> None:
        self._keep_all([case], Path(case.video).name, why)

    def _keep_all(self, cases: Iterable[LabelledCase], title: str, why: str) -> None:
        """Writes corrections that are about to be replaced, as rows to paste into the table."""
        text = table_text(cases)
        name = f"{safe_name(title)}-{digest(text)[:8]}.csv.bak"
        if not (self.path / REPLACED / name).exists():
            write_text(self.path / REPLACED / name, text)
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
        names = self._respelt(_in_order_of_time(cases.values()))
        self._cases = {key: case.renamed(names) for key, case in cases.items()}
        self.used = list(dict.fromkeys(names.values()))
        self._by_name, self.generation = by_name, self.generation + 1

    def _respelt(self, labels: Iterable[str], known: Sequence[str] = ()) -> dict[str, str]:
        """The one spelling of each, so that the page has the phases that a fit will have."""
        current = {label: self.naming.current(label) for label in labels}
        known = [*self.naming.phases, *known, *current.values()]
        return {label: spelt_as(name, known) for label, name in current.items()}

    def model_names(self, labels: Iterable[str], weights: str) -> dict[str, str]:
        """What the user calls each phase of a model."""
        renamed = {label: self.naming.renamed(label, weights) for label in labels}
        spelling = FirstSpelling()
        for name in (*self.naming.phases, *self.used):
            spelling(name)
        return {label: spelling(name) for label, name in renamed.items()}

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
        """An upload is known by its content, and so is a video that has been moved or copied."""
        if video.uploaded:
            same = (key for key, case in self._cases.items() if case.content == video.content())
            return next(same, None)
        if video.real_path in self._cases:
            return video.real_path

        def shared_ending(key: str) -> int:
            return len(os.path.commonprefix([key[::-1], video.real_path[::-1]]))  # noqa: RUF071

        others = [key for key in self._by_name.get(video.path.name, ()) if key not in self._listed]
        gone = [key for key in others if not os.path.exists(key)]  # noqa: PTH110
        for key in sorted(others, key=shared_ending, reverse=True):
            if content := self._cases[key].content:
                with contextlib.suppress(UserError):
                    if content == video.content():
                        return key
            elif gone == [key] and video.name == video.path.name:
                return key  # The user's own rows, found by name as `vidlpro prepare` would.
        return None

    def _moved(self, videos: Iterable[Video]) -> dict[str, LabelledCase]:
        """The cases that were saved under another path than their videos would now get."""
        found = ((video, case) for video in videos if (case := self.find(video)) and case.content)
        return {
            str(self._key_of(video)): dataclasses.replace(case, video=spelling)
            for video, case in found
            if (spelling := self._spelling(video, case)) != case.video
        }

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

    def made_on(self, video: Video) -> LabelledCase | None:
        """As `find`, but by `content` alone: the footage may have gone, or have another name."""
        content, own = video.content(), self._cases.get(self._key_of(video) or "")
        if own and own.content in ("", content):
            return own
        same = (case for case in self._cases.values() if content and case.content == content)
        found = max(same, key=lambda case: case.corrections.reviewed, default=None)
        if own and not found:
            self._tell(f"The labels of {video.name} were made on other footage, and are not used.")
        return found

    def corrections(self, video: Video) -> Corrections:
        return found.corrections if (found := self.find(video)) else _UNCORRECTED

    def _spelling(self, video: Video, before: LabelledCase | None) -> str:
        """How the table names it. An upload has a name, and no place that will last."""
        if not video.uploaded:
            # From this folder if it can, so that a study can be moved or copied whole.
            path, here = video.path.parent.resolve() / video.path.name, self.path.resolve()
            near = [here, *here.parents[:-1]][: _MOST_FOLDERS_UP + 1]
            is_near = any(map(path.is_relative_to, near))
            return os.path.relpath(path, here) if is_near else str(video.path)
        if before:
            return before.video
        numbered = (f"{video.path.stem} ({n}){video.path.suffix}" for n in itertools.count(2))
        names = itertools.chain([video.name], numbered)
        return next(n for n in names if n not in self._by_name and not (self.path / n).exists())

    def save(
        self,
        video: Video,
        revision: str,
        corrections: Corrections,
        guided: int | None = None,
        replaces: bool = False,
    ) -> Corrections:
        """Raises StaleRevision unless `revision` is that of the case's present corrections.

        `guided` is as for a `LabelledCase`. What it `replaces` whole is kept, unlike what it edits.
        """
        with self._lock:
            with self.writing(self._key_of(video)):
                key, before = self._key_of(video), self.find(video)
                if revision != (before.corrections if before else _UNCORRECTED).revision:
                    raise StaleRevision
                earlier = self._cases.get(key or "")
                if earlier and (replaces or not before or corrections.stretches is None):
                    self._keep(earlier, f"The corrections of {video.name} were started afresh")
                if before and corrections.stretches is None:  # An undo will not send its notes.
                    self._discarded[video.real_path] = before
                case = dataclasses.replace(
                    before or self._discarded.get(video.real_path) or LabelledCase("", corrections),
                    video=self._spelling(video, before),
                    corrections=corrections.renamed(self._respelt(corrections.labels, self.used)),
                    content=video.content(),
                )
                self._store({key or self._place(case): case.with_guided(guided)})
            return self.corrections(video)

    def _place(self, case: LabelledCase) -> str:
        return os.path.realpath(self.path / case.video)

    def _store(self, cases: Mapping[str, LabelledCase]) -> None:
        """Each takes the place of what its key had. The user's own rows need no draft."""
        reviewed = dict(self._reviewed)
        for key, case in cases.items():
            if case.content or key in self._drafts.cases:
                self._drafts.replace(key, None if case.corrections.stretches is None else case)
            if (place := self._place(case) if case.content else key) != key:
                reviewed.pop(key, None)
            reviewed[place] = case
        reviewed = {key: case for key, case in reviewed.items() if case.corrections.reviewed}
        if reviewed != self._reviewed:
            self._write_table(with_namesakes_apart(reviewed))

    def _write_table(self, reviewed: dict[str, LabelledCase]) -> None:
        path, text = self.path / TABLE, table_text(reviewed.values()).encode()
        if self._table_bytes and self._table_bytes != table_text(self._reviewed.values()).encode():
            keep_copy(path)  # It has another layout.
        with whole_file(path) as draft:
            draft.write_bytes(text)
        self._table_bytes, self._reviewed = text, reviewed
        self._merge()

    def _using(self, phase: str) -> dict[str, LabelledCase]:
        return {key: case for key, case in self._cases.items() if phase in case.corrections.labels}

    def name_phases(self, names: Sequence[object], removed: str = "") -> None:
        """Another tab's additions stay. Only `removed` goes, and only if no case has it."""
        if len(names) > MAX_PHASES:
            raise UserError(f"Name up to {MAX_PHASES} phases.")
        phases = list(dict.fromkeys(map(clean_label, names)))
        for name in phases:
            if (first := spelt_as(name, phases)) != name:
                raise UserError(f"“{name}” is there already, as “{first}”.")
        with self.writing():
            if cases := self._using(removed):
                users = some_of(Path(key).name for key in cases)
                raise UserError(f"“{removed}” is used in {users}. {HOW_TO_MERGE}")
            phases = distinct([*phases, *(x for x in self.naming.phases if x != removed)])
            dataclasses.replace(self.naming, phases=phases).write(self.path / INFO)

    def rename(self, old: str, new: str, phases: Sequence[str], merge: bool = False) -> None:
        """One of the `phases` on offer, in every case. Raises WouldMerge unless `merge`."""
        others = [name for name in phases if name != old]
        if len(others) == len(phases):
            raise UserError(f"There is no phase “{old}”. It may have been renamed in another tab.")
        new = spelt_as(clean_label(new), others)
        if new in others and not merge:
            raise WouldMerge(old, new)
        with self.writing():
            before, cases = dataclasses.replace(self.naming, phases=phases), self._using(old)
            if new in others and cases:
                why = f"“{old}” was merged into “{new}” in the corrections"
                self._keep_all(cases.values(), old, why)
            names = others if new in others else [new if x == old else x for x in phases]
            # This goes first. If the rest is cut short, the old name still reads as the new.
            Naming(names, [*before.renames, (old, new)], before.fitted).write(self.path / INFO)
            self._store({key: case.renamed({old: new}) for key, case in cases.items()})
            self._last_merge = _Merge(before, cases) if new in others else None

    @property
    def last_merge(self) -> tuple[str, str] | None:
        """The old and the new name, if this viewer's merge is the latest rename of all."""
        merge, renames = self._last_merge, self.naming.renames
        return renames[-1] if merge and len(renames) == len(merge.naming.renames) + 1 else None

    def undo_merge(self) -> None:
        """A case that has been edited since stays as it is."""
        with self.writing():
            if not (self._last_merge and self.last_merge):
                raise UserError("There is no merge to undo.")
            (old, new), merge, now = self.last_merge, self._last_merge, self.naming
            names = distinct([*merge.naming.phases, *now.phases])
            # The rename keeps its place in the list, since `fitted` and the pages count them.
            Naming(names, [*now.renames[:-1], (old, old)], now.fitted).write(self.path / INFO)
            self._last_merge, restored = None, {}
            for key, case in self._using(new).items():
                earlier = merge.cases.get(key, case).corrections
                if earlier.renamed({old: new}) == case.corrections != earlier:
                    restored[key] = dataclasses.replace(case, corrections=earlier)
            self._store(restored)

    def note_fit(self, weights: str, renames: int) -> None:
        """A model has been fitted to the labels as they were after so many renames."""
        with self.writing():
            fitted = {**self.naming.fitted, weights: renames}
            dataclasses.replace(self.naming, fitted=fitted).write(self.path / INFO)
