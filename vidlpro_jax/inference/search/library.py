"""Searching an index: landmarks shortlist the videos, and every window of those is scored."""

import collections
import contextlib
import logging
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from tqdm import tqdm

from surgical_jax.errors import UserError
from surgical_jax.media.reader_version import was_misread
from surgical_jax.storage.files import LOCK_FILE, exclusive
from vidlpro_jax.inference.embedder import Embedder
from vidlpro_jax.inference.search.index import Index
from vidlpro_jax.inference.search.landmarks import LandmarkWriter, landmark_scores
from vidlpro_jax.inference.search.moments import Moment, best_moments, keep_best

logger = logging.getLogger(__name__)

# This many videos are scored in full, and two more for each moment that is asked for.
SHORTLIST = 200


def _why_outdated(index: Index, model: Embedder, video: str, reader_version: int) -> str:
    """Empty if the embeddings show what the files hold, or if their disk is unplugged."""
    case = index.case_of(video)
    if not all(map(Path.exists, case)) or index.is_untouched(case):
        return ""
    with contextlib.suppress(UserError):
        if index.key_of(model, case) != index.videos[video]:
            return f"{video} has changed since it was indexed"
    if was_misread(case, reader_version):
        return f"{video} was indexed by an earlier release, which misread it"
    return ""


def _add_landmarks(index: Index, keys: Sequence[str]) -> None:
    """For an index from an earlier release. One that is read-only or busy is left as it is."""
    if not os.access(index.folder, os.W_OK):
        logger.warning("%s is slow to search, until `vidlpro index` is run on it.", index.folder)
        return
    with (
        contextlib.suppress(UserError, OSError),
        exclusive(index.folder / LOCK_FILE, "", quiet=True),
    ):
        landmarks = LandmarkWriter(index.folder)
        for key in tqdm(keys, "Speeding up later searches", unit="video", disable=None):
            if stored := index.read_embeddings(key):
                landmarks.add(key, stored[0])


def _ranked(index: Index, keys: list[str], query: np.ndarray, wanted: int) -> tuple[list[str], int]:
    """The keys, likeliest first, and how many of them to score."""
    scores = landmark_scores(index.folder, query)
    if len(unknown := [key for key in keys if key not in scores]) > SHORTLIST:
        _add_landmarks(index, unknown)
        scores = landmark_scores(index.folder, query)
    ranked = sorted(keys, key=lambda key: -scores.get(key, np.inf))
    return ranked, wanted + sum(key not in scores for key in keys)


def search(
    index: Index, model: Embedder, text: str, top: int = 10, *, exact: bool = False
) -> list[Moment]:
    """The `top` best moments. Copies of one video are searched once.

    A video that has been replaced since it was indexed is left out, with a warning.

    Args:
        index, model: From `read_index`, and the model that made it.
        text: What is to be seen.
        exact: Scores every video in full. Otherwise, among over 200, a near tie can be missed.
    """
    index.check_model(model)
    query, best = model.embed_texts([text])[0], list[Moment]()
    copies = collections.defaultdict(list)
    for video, key in index.videos.items():
        copies[key].append(video)
    keys, wanted = list(copies), len(copies) if exact else SHORTLIST + 2 * top
    if len(keys) > wanted:
        keys, wanted = _ranked(index, keys, query, wanted)
    searched, outdated = 0, []
    for key in keys:
        if searched == wanted:
            break
        embedded, reader_version = index.read_embeddings(key) or (None, 0)
        if embedded is None:
            video = copies[key][0]
            raise UserError(f"{index.file_of(key)} is missing or damaged. Index {video} again.")
        for video in copies[key]:
            if reason := _why_outdated(index, model, video, reader_version):
                outdated.append(reason)
                continue
            name, parts = index.names.get(video, ""), index.spans_of(video)
            best = keep_best(best, best_moments(embedded, query, video, name, parts), top)
            searched += 1
            break
    if outdated:
        more = f", and so on for {len(outdated) - 1:,} more" if outdated[1:] else ""
        problem = f"{outdated[0]}{more}. Run `vidlpro index` again to search all videos."
        if not searched:
            raise UserError(problem)
        logger.warning("%s", problem)
    return best
