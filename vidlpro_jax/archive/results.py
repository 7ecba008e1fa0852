"""Reads back what `vidlpro phases` wrote, for one operation or an archive. No model is needed."""

import collections
import dataclasses
import functools
import os
from pathlib import Path
from typing import Any

from surgical_jax.errors import UserError
from surgical_jax.media.cases import Case, as_case
from surgical_jax.media.identity import sampled_hash
from surgical_jax.media.sources import VideoSource
from surgical_jax.storage.files import PathLike
from surgical_jax.tables.labels import find_label
from surgical_jax.timeline.timeline import CORRECTED, REVIEWED, Timeline, read_timeline
from vidlpro_jax.archive.ledger import ARCHIVE_FILE, Ledger, Receipt, read_listing
from vidlpro_jax.labels.corrections import Corrections
from vidlpro_jax.labels.folder import INFO, TABLE, LabelFolder

__all__ = ["Archive", "read_archive", "read_timeline"]

LABELS = "labels"  # An archive's own folder of corrections.


class _Footage:
    """A case's video as it was when its results were made: a `Video` of a labels folder."""

    uploaded = False

    def __init__(self, case: Case, receipt: Receipt | None, has_namesake: bool) -> None:
        self.case, self.path, self.real_path = case, case.path, os.path.realpath(case.path)
        self.name, self._receipt = case.name if has_namesake else case.path.name, receipt

    def content(self) -> str:
        return self._receipt.content if self._receipt else ""


@dataclasses.dataclass(frozen=True)
class Archive:
    """An archive's folder as its last finished run left it.

    Attributes:
        command: The one that made it, such as "phases".
        settings: What its results depend on, such as the hash of the `weights` and the `step`.
        cases: Those that have results, by name.
        skipped: The `source` and `reason` of the others.
        labels: The folder of its corrections, from `folder`.
    """

    folder: Path
    command: str
    settings: dict[str, Any]
    cases: dict[str, Case]
    skipped: list[dict[str, str]]
    labels: str = LABELS

    def folder_of(self, name: str) -> Path:
        if name not in self.cases:
            raise UserError(f"{self.folder} has no operation {name!r}.")
        return Ledger(self.folder).output_of(name)

    def predicted(self, name: str) -> Timeline:
        """The model's own timeline, whatever has been corrected."""
        if self.command != "phases":
            raise UserError(f"{self.folder} has no timelines: `vidlpro {self.command}` made it.")
        return read_timeline(self.folder_of(name))

    def timeline(self, name: str) -> Timeline:
        """With the case's corrections, if it has any, and phases as the user has renamed them."""
        found, (folder, corrections) = self.predicted(name), self._corrections
        found = found.renamed(folder.model_names(found.main.labels, self.settings["weights"]))
        if name not in corrections:
            return found
        used = sorted({label for each in corrections.values() for label in each.labels})
        names = {label: find_label(label, found.main.labels) or label for label in used}
        own = corrections[name].renamed(names)
        labels = list(dict.fromkeys([*found.main.labels, *names.values()]))
        source = REVIEWED if own.reviewed else CORRECTED
        return found.corrected(own.stretches or (), labels, source, own.tracks())

    def open_labels(self) -> LabelFolder:
        """Only its own folder may be missing. Another's corrections must not go unnoticed."""
        path = self.folder / self.labels
        if self.labels != LABELS and not any((path / name).is_file() for name in (INFO, TABLE)):
            raise UserError(
                f"{path} is no folder of corrections: it has no {TABLE} or {INFO}. Name one with "
                f"`vidlpro phases --labels`, or {self.folder / LABELS} for the archive's own."
            )
        return LabelFolder(path, self._footage, read_only=True)

    @functools.cached_property
    def _footage(self) -> list[_Footage]:
        ledger = Ledger(self.folder)
        uses = collections.Counter(case.path.name for case in self.cases.values())
        return [
            _Footage(case, ledger.receipt(name), uses[case.path.name] > 1)
            for name, case in self.cases.items()
        ]

    @functools.cached_property
    def _corrections(self) -> tuple[LabelFolder, dict[str, Corrections]]:
        """As they were when a timeline was first asked for."""
        folder = self.open_labels()
        found = zip(self.cases, map(folder.made_on, self._footage), strict=True)
        return folder, {name: each.corrections for name, each in found if each}

    @functools.cached_property
    def _receipts(self) -> dict[object, list[Receipt]]:
        """By the videos' paths, and by their sampled hash."""
        found = collections.defaultdict[object, list[Receipt]](list)
        for each in filter(None, map(Ledger(self.folder).receipt, self.cases)):
            for key in (tuple(each.parts), each.content):
                found[key].append(each)
        return dict(found)

    def find(self, video: VideoSource) -> str | None:
        """The name of the results for this content, wherever it is now. None if there are none."""
        case = as_case(video)

        def among(key: object) -> str | None:
            return next((x.name for x in self._receipts.get(key, ()) if x.shows(case)), None)

        return among(tuple(map(str, case.parts))) or among(sampled_hash(case))


def read_archive(folder: PathLike) -> Archive:
    """The `folder` that `vidlpro phases`, `embed` or `screen` wrote for a folder of videos."""
    if not (Path(folder) / ARCHIVE_FILE).is_file():
        raise UserError(
            f"{folder} is not an archive. Make one: vidlpro phases FOLDER --model MODEL --out DIR"
        )
    stored = read_listing(folder := Path(folder))
    cases = {each["name"]: Case(each["name"], tuple(each["parts"])) for each in stored["cases"]}
    labels = stored.get("labels", LABELS)
    return Archive(folder, stored["command"], stored["settings"], cases, stored["skipped"], labels)
