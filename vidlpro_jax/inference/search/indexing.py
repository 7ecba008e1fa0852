"""Brings an index up to date with a folder of videos."""

import dataclasses
from pathlib import Path
from typing import Any

from tqdm import tqdm

from surgical_jax.errors import UserError
from surgical_jax.media.cases import Case, find_cases
from surgical_jax.media.cases.finding import FILES, FOLDERS
from surgical_jax.media.sources import check_name, file_stamp
from surgical_jax.media.video import Recording
from surgical_jax.storage.files import PathLike
from vidlpro_jax.inference import sliding_windows
from vidlpro_jax.inference.embedder import Embedder
from vidlpro_jax.inference.search.index import Index
from vidlpro_jax.inference.search.landmarks import LandmarkWriter
from vidlpro_jax.inference.sliding_windows import VideoEmbeddings


def _resolved(case: Case) -> Case:
    parts = tuple(part.resolve() for part in case.parts)
    return dataclasses.replace(case, parts=parts, folder=case.path.resolve())


def _index_case(
    index: Index, model: Embedder, case: Case, landmarks: LandmarkWriter
) -> tuple[VideoEmbeddings, bool]:
    """Its embeddings, and whether the video had to be read for them."""
    check_name(case)
    video, stamp = str(case), list(file_stamp(case))
    # Hashing reads 4 MB of each video, which would take hours for a large library.
    is_unchanged = stamp == index.stamps.get(video) and case.parts == index.case_of(video).parts
    key = index.videos.get(video) if is_unchanged else None
    key = key or sliding_windows.embeddings_key(model, case, index.windows)
    embedded = sliding_windows.reusable_embeddings(index.file_of(key), index.windows, case)
    is_new, parts = embedded is None, index.parts.get(video) if is_unchanged else None
    if len(case.parts) > 1 and not parts:
        spans = Recording(case, model.preprocessing.get("folder_fps", 1.0)).spans
        parts = [[str(span.path), span.start_ms, span.end_ms] for span in spans]
    if embedded is None:
        embedded = sliding_windows.embed_recording(model, case, index.windows)
        if not index.edition:  # A folder that holds anything must be known for an index.
            index.save()
        sliding_windows.write_embeddings(index.file_of(key), embedded)
    if is_new or key not in landmarks:
        landmarks.add(key, embedded)
    # Last, so that after a kill the index lists no video whose embeddings are missing.
    index.record(video, key, stamp, case.name, parts)
    return embedded, is_new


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
    index: Index, model: Embedder, source: PathLike, cases: PathLike | None = None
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
    distinct = {str(case): case for case in map(_resolved, found)}
    for video, case in tqdm(distinct.items(), "Indexing", unit="video", disable=None):
        try:
            embedded, is_new = _index_case(index, model, case, landmarks)
        except UserError as error:
            name = video.encode(errors="replace").decode()
            skipped.append({"source": name, "reason": str(error)})
            continue
        (added if is_new else kept).append(video)
        if embedded.gaps:
            gaps[video] = [gap.as_json() for gap in embedded.gaps]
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
