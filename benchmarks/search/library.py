"""An index of made-up embeddings, with the true best scores of some queries."""

import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from tqdm import tqdm

from surgical_jax.encoders.encoding import Encoded
from surgical_jax.encoders.frames import Windows
from surgical_jax.storage.files import refuse_existing
from vidlpro_jax.inference.search.index import Index
from vidlpro_jax.inference.search.landmarks import LandmarkWriter

# As the paper's model moves along a video: 45 s windows, 5 s apart.
WINDOWS = Windows(1000.0, 45, 5, 4)
WEIGHTS, TRUTH_FILE, QUERIES = "made-up", "truth.npz", 50
_SHORT_EVENTS = 20


def _unit(rows: np.ndarray) -> np.ndarray:
    return (rows / np.linalg.norm(rows, axis=-1, keepdims=True)).astype(np.float32)


def _made_up_frames(rng: np.random.Generator, seconds: int, size: int) -> np.ndarray:
    """Seven phases, a drift, short events and noise, over what all of a video's frames share."""
    phases = np.sort(rng.integers(0, 7, seconds))
    frames = 2 * rng.normal(size=size) + rng.normal(size=(7, size))[phases]
    frames += rng.normal(size=(seconds, size)).cumsum(axis=0) / seconds**0.5
    for start in rng.integers(0, seconds, _SHORT_EVENTS):
        frames[start : start + rng.integers(5, 30)] += 2 * rng.normal(size=size)
    return frames + rng.normal(size=(seconds, size))


def _windows_of(frames: np.ndarray) -> np.ndarray:
    starts = np.arange(0, len(frames), WINDOWS.step)[:, None] - WINDOWS.ticks_before
    seen = starts + (np.arange(WINDOWS.frames) + 0.5) * WINDOWS.length // WINDOWS.frames
    return _unit(frames[seen.astype(int).clip(0, len(frames) - 1)].mean(axis=1))


def _courses(
    rng: np.random.Generator, like: Sequence[Path], seconds: int, size: int
) -> Iterator[np.ndarray]:
    if not like:
        yield from (_windows_of(_made_up_frames(rng, seconds, size)) for _ in range(20))
    for path in like:
        frames = np.load(path).astype(np.float32)
        frames = frames[~np.isnan(frames[:, 0])] @ rng.normal(size=(frames.shape[1], size))
        # A shorter operation is played forwards and backwards until it is long enough.
        yield _windows_of(np.pad(frames, ((0, seconds), (0, 0)), "reflect")[:seconds])


def build(folder: Path, videos: int, minutes: int, size: int, like: Sequence[Path]) -> None:
    """Each video is one of a few courses, turned about the library's centre in a way of its own."""
    refuse_existing(folder, overwrite=False)
    rng, seconds = np.random.default_rng(0), 60 * minutes
    courses = list(_courses(rng, like, seconds, size))
    centre, queries = _unit(rng.normal(size=size)), _unit(rng.normal(size=(QUERIES, size)))
    courses = [course - course.mean(axis=0) for course in courses]
    index, landmarks = Index(folder, WEIGHTS, WEIGHTS, WINDOWS, {}), LandmarkWriter(folder)
    best = np.empty((videos, QUERIES), np.float32)
    for number in tqdm(range(videos), "Building", unit="video", disable=None):
        turned = courses[number % len(courses)] * rng.choice(np.array([-1, 1], np.float32), size)
        vectors = _unit(turned + centre)
        embedded = Encoded.of(WINDOWS, 1000 * seconds, vectors, np.zeros(seconds, bool))
        key = hashlib.sha256(str(number).encode()).hexdigest()[:32]
        index.write_embeddings(key, embedded)
        landmarks.add(key, embedded)
        index.videos[f"/archive/{number}.mp4"] = key
        best[number] = (vectors @ queries.T).max(axis=0)
    index.save()
    np.savez(folder / TRUTH_FILE, queries=queries, best=best)
