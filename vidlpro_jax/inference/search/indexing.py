"""Brings an index up to date with a folder of videos."""

import dataclasses
import functools
from pathlib import Path
from typing import Any

from surgical_jax.encoders.encoder import Encoder
from surgical_jax.encoders.encoding import Encoded
from surgical_jax.encoders.frames import VideoFrames
from surgical_jax.errors import UserError
from surgical_jax.jobs.cases import run_cases
from surgical_jax.jobs.progress import Progress, if_cached
from surgical_jax.media.cases import Case, find_cases
from surgical_jax.media.cases.finding import FILES, FOLDERS
from surgical_jax.media.gaps import gaps_as_json
from surgical_jax.media.identity import stamp
from surgical_jax.media.reader_version import was_misread
from surgical_jax.media.sources import readable
from surgical_jax.storage.files import PathLike
from vidlpro_jax.inference.embedder import Embedder
from vidlpro_jax.inference.search.index import Index
from vidlpro_jax.inference.search.landmarks import LandmarkWriter
from vidlpro_jax.inference.search.moments import encode_windows


def _resolved(case: Case) -> Case:
    parts = tuple(part.resolve() for part in case.parts)
    return dataclasses.replace(case, parts=parts, folder=case.path.resolve())


def _usable(index: Index, key: str, case: Case) -> Encoded | None:
    """None also if the release that made the embeddings misread the video."""
    embedded, reader_version = index.read_embeddings(key) or (None, 0)
    return embedded if embedded and not was_misread(case, reader_version) else None


def _forget_gone(index: Index, root: Path, present: set[str]) -> None:
    """Those that are no longer under `root`, and those that have moved there from elsewhere."""
    keys = {index.videos[video] for video in present}
    for video, key in list(index.videos.items()):
        if video not in present and (
            Path(video).is_relative_to(root)
            or (key in keys and not all(map(Path.exists, index.case_of(video))))
        ):
            index.record(video)


def _tidy(index: Index, landmarks: LandmarkWriter) -> None:
    # Rewriting the list only now and then keeps its cost for each added video constant.
    if not index.edition or 2 * index.changes >= len(index.videos):
        index.save()
    keys = set(index.videos.values())
    for path in list(index.folder.glob(f"embeddings/{'[0-9a-f]' * 32}.npz")):
        if path.stem not in keys:
            path.unlink()
    landmarks.keep_only(keys)


def _grouping(index: Index, root: Path, cases: PathLike | None) -> str:
    if cases is not None:
        return str(cases if cases in (FILES, FOLDERS) else Path(cases).absolute())
    places = [str(place) for place in (root, *root.parents)] if root.is_dir() else []
    return next((index.groupings[place] for place in places if place in index.groupings), FILES)


def update_index(
    index: Index, model: Encoder, source: PathLike, cases: PathLike | None = None
) -> dict[str, Any]:
    """Adds new and changed videos under `source`, and forgets those that have gone from it.

    `cases` is as for `find_cases`. By default it is what it was when `source` was last indexed.
    """
    root, before, skipped = Path(source).resolve(), set(index.videos), list[dict[str, str]]()
    grouping = _grouping(index, root, cases)
    found = find_cases(source, grouping, skipped=skipped, frames=grouping != FILES)
    if grouping != _grouping(index, root, None):
        index.groupings[str(root)], index.edition = grouping, ""
    landmarks, added, kept, gaps = LandmarkWriter(index.folder), list[str](), list[str](), {}
    reads_text = isinstance(model, Embedder)  # Only a search by text uses landmarks.

    def note(video: str, key: str, embedded: Encoded, is_new: bool) -> None:
        if reads_text and (is_new or key not in landmarks):
            landmarks.add(key, embedded)
        (added if is_new else kept).append(video)
        gaps.update({video: gaps_as_json(embedded.gaps)} if embedded.gaps else {})

    def work(case: Case, progress: Progress) -> None:
        its_stamp, frames = stamp(case), VideoFrames(case, model.preprocessing.folder_fps)
        key = index.key_of(model, case)
        parts = [[str(part.path), part.start_ms, part.end_ms] for part in frames.parts]
        embedded = earlier = _usable(index, key, case)
        if embedded is None:
            read = functools.partial(encode_windows, model, frames, index.windows)
            # `fit` or `phases` may have left a tower's features in the cache.
            cached = None if reads_text else if_cached(functools.partial(read, True))
            embedded = cached or read(False, progress)
            if not index.edition:  # A folder that holds anything must be known for an index.
                index.save()
            index.write_embeddings(key, embedded)
        note(str(case), key, embedded, earlier is None)
        # Last, so that after a kill the index lists no video whose embeddings are missing.
        index.record(str(case), key, its_stamp, case.name, parts or None)

    waiting = []
    for video, case in {str(case): case for case in map(_resolved, found)}.items():
        is_listed = index.is_untouched(case) and index.names.get(video) == case.name
        if is_listed and (embedded := _usable(index, index.videos[video], case)):
            note(video, index.videos[video], embedded, is_new=False)
        else:
            waiting.append(case)
    for case, reason in run_cases(lambda: work, waiting, workers=1).items():
        skipped.append({"source": readable(str(case)), "reason": reason})
    if not added and not kept:
        raise UserError("\n  ".join(["No video was usable.", *(s["reason"] for s in skipped[:10])]))
    _forget_gone(index, root, {*added, *kept})
    _tidy(index, landmarks)
    return {
        "videos": len(index.videos),
        "added": added,
        "kept": kept,
        "removed": sorted(before - index.videos.keys()),
        "skipped": skipped,
        "gaps": gaps,
    }
