"""Searching an index: every window of every video, or of those that landmarks shortlist."""

import collections
import contextlib
import functools
import itertools
import logging
import os
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from tqdm import tqdm

from surgical_jax.encoders.encoder import Encoder
from surgical_jax.errors import UserError
from surgical_jax.media.reader_version import was_misread
from surgical_jax.media.sources import parts_of
from surgical_jax.storage.files import LOCK_FILE, exclusive
from vidlpro_jax.inference.search.index import Index
from vidlpro_jax.inference.search.landmarks import LandmarkWriter, landmark_scores
from vidlpro_jax.inference.search.likeness import Example, Scorer, example_vector, likeness, sampled
from vidlpro_jax.inference.search.moments import Moment, best_moments, keep_best, text_vector

logger = logging.getLogger(__name__)

# This many videos are scored in full, and two more for each moment that is asked for.
SHORTLIST = 200


def _why_outdated(
    index: Index, model: Encoder, video: str, reader_version: int, is_unplugged: Callable[[], bool]
) -> str:
    """Empty if the embeddings show what the files hold, or if the whole library is unplugged."""
    case = index.case_of(video)
    if not all(map(Path.exists, case)):
        return "" if is_unplugged() and not case.parts[0].parent.exists() else f"{video} has gone"
    if index.is_untouched(case):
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
    index: Index, model: Encoder, text: str | Example, top: int = 10, *, exact: bool = True
) -> list[Moment]:
    """The `top` best moments. Copies of one video are searched once.

    A video that has been replaced or deleted since it was indexed is left out, with a warning.

    Args:
        index, model: From `read_index`, and the model that made it.
        text: What is to be seen, in words or as an `Example`. An example's own recording gives one
            moment at most, unless it is the only one: its pictures would crowd out all others.
        exact: False is quicker for over 200 videos, and can miss a near tie. It is for words.
    """
    index.check_model(model)
    copies, best = collections.defaultdict(list), list[Moment]()
    for video, key in index.videos.items():
        copies[key].append(video)
    keys, wanted, highest, own = list(copies), len(copies), dict[str, float](), set[str]()
    query: np.ndarray | Scorer
    if isinstance(text, Example):
        library = (x[0] for x in map(index.read_embeddings, sampled(sorted(keys))) if x)
        query = likeness(example_vector(model, index.windows, text), library)
        path = parts_of(text.source)[0].resolve()
        own = {
            key for video, key in index.videos.items() if keys[1:] and path in index.case_of(video)
        }
    elif exact:
        query = text_vector(model, text)
        highest = {key: index.best_score(key, query) for key in keys}
        keys.sort(key=lambda key: -highest[key])
    else:
        query, wanted = text_vector(model, text), SHORTLIST + 2 * top
        if len(keys) > wanted:
            keys, wanted = _ranked(index, keys, query, wanted)
    is_unplugged = functools.cache(lambda: not any(map(os.path.exists, index.videos)))
    searched, outdated = 0, []
    for key in keys:
        if searched == wanted or (len(best) == top and highest.get(key, np.inf) < best[-1].score):
            break
        embedded, reader_version = index.read_embeddings(key) or (None, 0)
        if embedded is None:
            video = copies[key][0]
            raise UserError(f"{index.file_of(key)} is missing or damaged. Index {video} again.")
        for video in copies[key]:
            if reason := _why_outdated(index, model, video, reader_version, is_unplugged):
                outdated.append(reason)
                continue
            name, parts = index.names.get(video, ""), index.spans_of(video)
            found = best_moments(embedded, query, video, name, parts)
            best = keep_best(best, itertools.islice(found, 1 if key in own else top), top)
            searched += 1
            break
    if outdated:
        more = f", and so on for {len(outdated) - 1:,} more" if outdated[1:] else ""
        problem = f"{outdated[0]}{more}. Run `vidlpro index` again to search all videos."
        if not searched:
            raise UserError(problem)
        logger.warning("%s", problem)
    return best
