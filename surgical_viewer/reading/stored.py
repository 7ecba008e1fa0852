"""The timelines that `vidlpro phases FOLDER` wrote."""

import functools
import logging
from pathlib import Path

from surgical_jax.errors import UserError
from surgical_viewer.catalogue import ListedCase
from vidlpro_jax.archive.ledger import Ledger, Receipt
from vidlpro_jax.archive.results import Archive, read_archive
from vidlpro_jax.inference.timeline import Timeline

logger = logging.getLogger(__name__)


def read_timelines(folder: Path) -> Archive:
    archive = read_archive(folder)
    if archive.command != "phases":
        raise UserError(
            f"`vidlpro {archive.command}` made {folder}. For --timelines, name the output of "
            "`vidlpro phases FOLDER`."
        )
    return archive


class StoredTimelines:
    """Finds a case's timeline, also if its videos have moved, and never if they have changed."""

    def __init__(self, archive: Archive | None) -> None:
        self._archive = archive

    @functools.cached_property
    def _receipts(self) -> dict[object, Receipt]:
        """By the videos' paths, and by their content."""
        assert self._archive
        found = filter(None, map(Ledger(self._archive.folder).receipt, self._archive.cases))
        return {key: each for each in found for key in (tuple(each.parts), each.content)}

    def __call__(self, listed: ListedCase) -> Timeline | None:
        if not self._archive:
            return None
        receipt = self._receipts.get(tuple(map(str, listed.case.parts)))
        if not (receipt and receipt.shows(listed.case)):
            receipt = self._receipts.get(listed.content())
        try:
            return self._archive.timeline(receipt.name) if receipt else None
        except UserError as error:  # A model can still read the case.
            logger.warning("%s", error)
            return None
