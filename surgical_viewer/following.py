"""Keeps the tables and pages of --timelines up to date with the corrections."""

import contextlib
import logging
import threading
from collections.abc import Iterator

from surgical_jax.errors import UserError
from vidlpro_jax.archive.results import Archive
from vidlpro_jax.archive.timelines import follow_corrections
from vidlpro_jax.labels.folder import LabelFolder

logger = logging.getLogger(__name__)

_LOOK_SECONDS, _RETRY_SECONDS = 0.5, 10


def _follow(archive: Archive, labels: LabelFolder, done: int | None, stop: threading.Event) -> None:
    problem, is_last = "", False
    while not is_last:
        is_last = stop.wait(_RETRY_SECONDS if problem else _LOOK_SECONDS)
        if (generation := labels.generation) == done:
            continue
        try:
            follow_corrections(archive.folder)
            done, problem = generation, ""
        except (UserError, OSError) as error:  # Such as a run of `vidlpro phases` in progress.
            if problem != (problem := str(error)):
                logger.warning("Corrections are saved, but not yet in durations.csv. %s", error)


@contextlib.contextmanager
def following(archive: Archive | None, labels: LabelFolder) -> Iterator[None]:
    """In the background, so that no save waits for it. The last one is taken in before the end."""
    if archive and (archive.folder / archive.labels).resolve() == labels.path.resolve():
        # Corrections that are there already may have been made while no viewer followed them.
        done, stop = None if labels.used else labels.generation, threading.Event()
        thread = threading.Thread(target=_follow, args=(archive, labels, done, stop))
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()
        return
    if archive:  # They may be a second rater's.
        logger.info(
            "These corrections do not count in %s until you give `vidlpro phases` --labels %s.",
            archive.folder,
            labels.path,
        )
    yield
