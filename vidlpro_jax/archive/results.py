"""Reads back what `vidlpro phases` wrote, for one operation or an archive. No model is needed."""

import collections
import dataclasses
import functools
from pathlib import Path
from typing import Any

from surgical_jax.errors import UserError
from surgical_jax.media.cases import Case, as_case
from surgical_jax.media.identity import sampled_hash
from surgical_jax.media.sources import VideoSource
from surgical_jax.storage.files import PathLike
from surgical_jax.timeline.timeline import Timeline, read_timeline
from vidlpro_jax.archive.ledger import ARCHIVE_FILE, Ledger, Receipt, read_listing

__all__ = ["Archive", "read_archive", "read_timeline"]


@dataclasses.dataclass(frozen=True)
class Archive:
    """An archive's folder as its last finished run left it.

    Attributes:
        command: The one that made it, such as "phases".
        settings: What its results depend on, such as the hash of the `weights` and the `step`.
        cases: Those that have results, by name.
        skipped: The `source` and `reason` of the others.
    """

    folder: Path
    command: str
    settings: dict[str, Any]
    cases: dict[str, Case]
    skipped: list[dict[str, str]]

    def folder_of(self, name: str) -> Path:
        if name not in self.cases:
            raise UserError(f"{self.folder} has no operation {name!r}.")
        return Ledger(self.folder).output_of(name)

    def timeline(self, name: str) -> Timeline:
        if self.command != "phases":
            raise UserError(f"{self.folder} has no timelines: `vidlpro {self.command}` made it.")
        return read_timeline(self.folder_of(name))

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
    stored = read_listing(Path(folder))
    cases = {each["name"]: Case(each["name"], tuple(each["parts"])) for each in stored["cases"]}
    return Archive(Path(folder), stored["command"], stored["settings"], cases, stored["skipped"])
