"""Search by picture, with any encoder: how much each moment looks like an example."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from surgical_jax.encoders.encoder import Encoder
from surgical_jax.encoders.encoding import Encoded
from surgical_jax.encoders.frames import VideoFrames, Windows
from surgical_jax.errors import UserError
from surgical_jax.media.sources import VideoSource
from surgical_jax.media.video import is_picture
from surgical_jax.tables.quantities import clock_time

Item = TypeVar("Item")
Scorer = Callable[[np.ndarray], np.ndarray]
"""From [moments, width] vectors to their scores."""

_SAMPLED_VIDEOS, _SAMPLED_ROWS = 32, 128


class Example(NamedTuple):
    """A picture, or the moment of a recording at `time`, in seconds."""

    source: VideoSource
    time: float | None = None


def example_vector(model: Encoder, windows: Windows, example: Example) -> np.ndarray:
    """Its frames are prepared as the library's were."""
    recording = VideoFrames(example.source, model.preprocessing.folder_fps).recording
    last_ms, name = recording.info.duration_ms - 1, recording.source
    if example.time is None and not is_picture(example.source):
        raise UserError(f"{name} is a video. Say which moment of it with --time.")
    time_ms = 1000 * (example.time or 0)
    if not 0 <= time_ms <= last_ms + 1:
        raise UserError(f"{name} lasts {clock_time(last_ms + 1)}, so it has no such time.")
    ticks = (np.arange(windows.frames) + 0.5) * windows.length // windows.frames
    times_ms = (time_ms + (ticks - windows.ticks_before) * windows.tick_ms).clip(0, last_ms)
    frames = (model.picture(x) for x in model.read(recording, times_ms)[0] if x is not None)
    if not (clip := [frame for frame in frames if frame is not None]):
        where = "" if example.time is None else f" at {clock_time(time_ms)}"
        raise UserError(f"{name} shows nothing{where}. Choose another picture.")
    [vector] = model.embed([[clip[n * len(clip) // len(ticks)] for n in range(len(ticks))]])
    # A tower's regions come in no fixed order, so only its summary can be compared.
    return vector[: model.layout.summary] if hasattr(model, "layout") else vector


def sampled(videos: Sequence[Item]) -> Sequence[Item]:
    """Enough of a library for `likeness`."""
    return videos[:: len(videos) // _SAMPLED_VIDEOS + 1]


def likeness(vector: np.ndarray, library: Iterable[Encoded]) -> Scorer:
    """The cosine similarity to `vector`, once each feature is standardised over the library.

    Otherwise what all surgical pictures share would outweigh what tells them apart.
    """
    rows = [np.empty((0, len(vector)), np.float32)]
    for track in (each.vectors for each in library):
        known = np.flatnonzero(track.known)
        rows.append(track.values[known[:: len(known) // _SAMPLED_ROWS + 1], : len(vector)])
    sample = np.concatenate(rows)
    mean, scale = (sample.mean(axis=0), sample.std(axis=0)) if len(sample) else (0, np.zeros(1))
    # Where nothing varies, there is no usual picture to differ from.
    mean, scale = (mean, scale + 0.01 * scale.mean()) if scale.max() > 1e-4 else (0, np.ones(1))

    def unit(vectors: np.ndarray) -> np.ndarray:
        standard = (vectors[..., : len(vector)].astype(np.float32) - mean) / scale
        return standard / np.maximum(np.linalg.norm(standard, axis=-1, keepdims=True), 1e-9)

    return lambda vectors: unit(vectors) @ unit(vector)
