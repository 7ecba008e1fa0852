"""An index of a video library, and the moments in it that a text describes.

The index is a folder: index.json lists the videos, and embeddings/ has a file for each.
"""

import contextlib
import dataclasses
import heapq
import itertools
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from surgical_jax.errors import UserError
from surgical_jax.files import (
    LOCK_FILE,
    PathLike,
    check_format_version,
    read_json,
    refuse_existing,
    write_json,
    writing_to,
)
from surgical_jax.locks import exclusive
from surgical_jax.media.reader_version import was_misread
from surgical_jax.media.sources import check_name, file_stamp, find_videos
from surgical_jax.weights.named_models import is_a_place
from vidlpro_jax.inference import sliding_windows
from vidlpro_jax.inference.embedder import Embedder
from vidlpro_jax.inference.sliding_windows import VideoEmbeddings, Windows

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
INDEX_FILE = "index.json"
# Nearer than this, or than a window, two hits in one video are the same moment.
_DISTINCT_MS = 10_000


@dataclasses.dataclass
class Index:
    """`videos` maps each absolute path to the key of its embeddings.

    `stamps` holds each one's `file_stamp` from when it was indexed.
    """

    folder: Path
    model: str
    weights: str
    windows: Windows
    videos: dict[str, str]
    stamps: dict[str, list[int]] = dataclasses.field(default_factory=dict)

    def file_of(self, key: str) -> Path:
        return self.folder / "embeddings" / f"{Path(key).name}.npz"

    def save(self) -> None:
        stored = {
            name: value for name, value in dataclasses.asdict(self).items() if name != "folder"
        }
        write_json(self.folder / INDEX_FILE, {"format_version": FORMAT_VERSION, **stored})

    def check_model(self, model: Embedder) -> None:
        if model.fingerprint != self.weights:
            raise UserError(
                f"{self.folder} was made by another model (weights {self.weights[:12]}, from "
                f"{self.model}). Name that one with --model, or index again with --overwrite."
            )


@dataclasses.dataclass(frozen=True)
class Moment:
    """Times are in seconds. `score` is the cosine similarity of the window and the text."""

    video: str
    time: float
    start: float
    end: float
    score: float


def read_index(folder: PathLike) -> Index:
    path = Path(folder) / INDEX_FILE
    if not path.is_file():
        raise UserError(
            f"{folder} is not an index. Make one: vidlpro index VIDEOS --model MODEL --out {folder}"
        )
    stored = read_json(path)
    check_format_version(stored, FORMAT_VERSION, path)
    try:
        windows = Windows(**stored["windows"])
        videos, stamps = stored["videos"], stored.get("stamps", {})
        return Index(Path(folder), stored["model"], stored["weights"], windows, videos, stamps)
    except (KeyError, TypeError) as error:
        raise UserError(f"{path} is damaged. Index the videos again with --overwrite.") from error


@contextlib.contextmanager
def only_indexer(folder: Path, overwrite: bool = False) -> Iterator[None]:
    """Waits for another command's turn to end. Open the index inside, to see what that added."""
    if folder.is_file():
        raise UserError(f"{folder} is a file. Name a folder for the index.")
    # A folder that holds the lock is, or is about to be, an index. Others may be the user's own.
    is_ours = (folder / INDEX_FILE).exists() or (folder / LOCK_FILE).exists()
    refuse_existing(folder, overwrite or is_ours)
    waiting = f"Another command is indexing into {folder}. Waiting for it."
    with writing_to(folder), exclusive(folder / LOCK_FILE, waiting, wait=True):
        yield


def open_index(
    folder: Path, model: Embedder, name: str, overwrite: bool = False, **options: Any
) -> Index:
    """The index in `folder`, or a new one. `options` are those of `plan_windows`."""
    if folder.is_file():
        raise UserError(f"{folder} is a file. Name a folder for the index.")
    name = str(Path(name).resolve()) if Path(name).exists() and is_a_place(name) else name
    if overwrite or not (folder / INDEX_FILE).exists():
        refuse_existing(folder, overwrite)
        return Index(
            folder, name, model.fingerprint, sliding_windows.plan_windows(model, **options), {}
        )
    index = read_index(folder)
    index.check_model(model)
    seconds = index.windows.tick_ms / 1000
    kept = {
        "window": index.windows.length * seconds,
        "step": index.windows.step * seconds,
        "frames": index.windows.frames,
    }
    asked: dict[str, Any] = kept | {
        key: value for key, value in options.items() if value is not None
    }
    if sliding_windows.plan_windows(model, **asked) != index.windows:
        flags = " ".join(f"--{key} {value:g}" for key, value in kept.items())
        raise UserError(f"{folder} was made with {flags}. Keep those, or pass --overwrite.")
    return dataclasses.replace(index, model=name)


def update_index(index: Index, model: Embedder, source: PathLike) -> dict[str, Any]:
    """Adds new and changed videos under `source`, and forgets those that have gone from it."""
    videos = [str(path.resolve()) for path in find_videos(source)]
    before, root = dict(index.videos), Path(source).resolve()
    index.videos = {v: key for v, key in before.items() if not Path(v).is_relative_to(root)}
    added, kept, skipped, gaps = [], [], [], {}
    for video in tqdm(dict.fromkeys(videos), "Indexing", unit="video", disable=None):
        try:
            check_name(video)
            stamp = list(file_stamp(video))
            key = sliding_windows.embeddings_key(model, video, index.windows)
            embedded = sliding_windows.reusable_embeddings(index.file_of(key), index.windows, video)
            if embedded:
                kept.append(video)
            else:
                embedded = sliding_windows.embed_recording(model, video, index.windows)
                # Saved first, so that a killed run leaves an index that the next one completes.
                dataclasses.replace(index, videos=before | index.videos).save()
                sliding_windows.write_embeddings(index.file_of(key), embedded)
                added.append(video)
            index.videos[video], index.stamps[video] = key, stamp
            if embedded.gaps:
                gaps[video] = [gap.as_json() for gap in embedded.gaps]
        except UserError as error:
            skipped.append(
                {"source": video.encode(errors="replace").decode(), "reason": str(error)}
            )
    if not added and not kept:
        raise UserError("\n  ".join(["No video was usable.", *(s["reason"] for s in skipped[:10])]))
    here = {index.videos[video] for video in (*added, *kept)}
    moved = {v for v, key in index.videos.items() if key in here and not Path(v).exists()}
    index.videos = {video: key for video, key in index.videos.items() if video not in moved}
    index.stamps = {video: stamp for video, stamp in index.stamps.items() if video in index.videos}
    index.save()
    in_use = {index.file_of(key) for key in index.videos.values()}
    for path in set(index.folder.glob(f"embeddings/{'[0-9a-f]' * 32}.npz")) - in_use:
        path.unlink()
    removed = sorted(before.keys() - index.videos.keys())
    return {
        "videos": len(index.videos),
        "added": added,
        "kept": kept,
        "removed": removed,
        "skipped": skipped,
        "gaps": gaps,
    }


def best_moments(embedded: VideoEmbeddings, query: np.ndarray, video: str) -> Iterator[Moment]:
    """The distinct moments of one video, best first."""
    windows, scores = embedded.windows, embedded.vectors @ query
    centres = windows.anchors(np.flatnonzero(~embedded.blank))
    apart = max(windows.length, _DISTINCT_MS / windows.tick_ms)
    while len(scores) and np.isfinite(scores[best := scores.argmax()]):
        first = centres[best] - windows.ticks_before
        times = np.array([centres[best], first, first + windows.length]) * windows.tick_ms
        time, start, end = (times.clip(0, embedded.duration_ms).round() / 1000).tolist()
        yield Moment(video, time, start, end, float(scores[best]))
        scores[np.abs(centres - centres[best]) < apart] = -np.inf


def search_recording(
    model: Embedder,
    video: PathLike,
    text: str,
    top: int = 10,
    *,
    cache: bool | PathLike = True,
    progress: sliding_windows.Progress | None = None,
    **options: Any,
) -> list[Moment]:
    """The `top` best moments of one video, with no index. `options` are those of `plan_windows`."""
    query, windows = model.embed_texts([text])[0], sliding_windows.plan_windows(model, **options)
    embedded = sliding_windows.embed_recording(model, video, windows, cache, progress)
    return list(itertools.islice(best_moments(embedded, query, str(video)), top))


def _why_outdated(index: Index, model: Embedder, video: str, embedded: VideoEmbeddings) -> str:
    """Empty if the embeddings show what the file holds, or if its disk is unplugged."""
    if not Path(video).exists() or list(file_stamp(video)) == index.stamps.get(video):
        return ""
    with contextlib.suppress(UserError):
        if sliding_windows.embeddings_key(model, video, index.windows) != index.videos[video]:
            return f"{video} has changed since it was indexed"
    if was_misread(video, embedded.reader_version):
        return f"{video} was indexed by an earlier release, which misread it"
    return ""


def search(index: Index, model: Embedder, text: str, top: int = 10) -> list[Moment]:
    """The `top` best moments. Copies of one video are searched once.

    A video that has been replaced since it was indexed is left out, with a warning.
    """
    index.check_model(model)
    query, best = model.embed_texts([text])[0], list[Moment]()
    searched, outdated = set[str](), []
    for video, key in index.videos.items():
        if key in searched:
            continue
        embedded = sliding_windows.read_embeddings(index.file_of(key), index.windows)
        if embedded is None:
            raise UserError(f"{index.file_of(key)} is missing or damaged. Index {video} again.")
        if reason := _why_outdated(index, model, video, embedded):
            outdated.append(reason)
            continue
        searched.add(key)
        best += itertools.islice(best_moments(embedded, query, video), top)
        best = heapq.nlargest(top, best, key=lambda moment: moment.score)
    if outdated:
        more = f", and so on for {len(outdated) - 1:,} more" if outdated[1:] else ""
        problem = f"{outdated[0]}{more}. Run `vidlpro index` again to search all videos."
        if not searched:
            raise UserError(problem)
        logger.warning("%s", problem)
    return best
