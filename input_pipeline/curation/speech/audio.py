"""A video's sound as short windows of 16 kHz mono samples, on the video's own clock."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import av
import numpy as np

from surgical_jax.errors import UserError
from surgical_jax.media.video import open_video, probe

SAMPLE_RATE = 16_000
_STEP = SAMPLE_RATE // 10
_WINDOW = 30 * SAMPLE_RATE  # What Whisper hears at once.
_EARLIEST_CUT = 22 * SAMPLE_RATE
_SILENT_BELOW = 10 ** (-60 / 20)


def loudness(samples: np.ndarray) -> np.ndarray:
    """The standard deviation of each tenth of a second, which ignores a constant offset."""
    whole = len(samples) // _STEP * _STEP
    return samples[:whole].reshape(-1, _STEP).std(axis=1)


def is_silent(samples: np.ndarray) -> bool:
    return not (loudness(samples) > _SILENT_BELOW).any()


class UnreadableAudioError(UserError):
    """This video is skipped, whereas a fault of the model stops the run."""


def _resampled(container: Any) -> Iterator[Any]:
    stream = container.streams.best("audio") or container.streams.audio[0]
    resampler: Any = None
    source = None
    for packet in container.demux(stream) if stream.codec_context else ():
        try:
            frames = packet.decode()
        except av.InvalidDataError:
            continue  # It becomes a gap.
        for frame in frames:
            # A recording joined from parts can change its rate or channels on the way.
            if source != (source := (frame.format.name, frame.layout.name, frame.sample_rate)):
                resampler = av.AudioResampler("flt", "mono", SAMPLE_RATE)
            yield from resampler.resample(frame)
    if resampler is None:
        raise UserError("The audio track is empty or cannot be decoded.")
    yield from resampler.resample(None)


def read_samples(video: Path) -> Iterator[np.ndarray]:
    """Yields the main audio track in pieces. A late start or a gap is filled with silence."""
    try:
        info = probe(video)
        position, end = 0, info.duration_ms * SAMPLE_RATE // 1000
        with open_video(video) as (container, _):
            for frame in _resampled(container):
                samples, start = np.nan_to_num(frame.to_ndarray()[0]), position
                if frame.time is not None:
                    start = round((frame.time - info.origin_ms / 1000) * SAMPLE_RATE)
                if start < 0:
                    samples = samples[-start:]
                while min(start, end) - position > _STEP:
                    gap = min(start - position, _WINDOW)
                    position += gap
                    yield np.zeros(gap, np.float32)
                position += len(samples)
                yield samples
    except UserError as error:
        raise UnreadableAudioError(str(error)) from error


def windows(pieces: Iterable[np.ndarray]) -> Iterator[tuple[int, np.ndarray]]:
    """Yields (start in ms, up to 30 s of samples), cut at pauses so that no word is halved."""
    held: list[np.ndarray] = []
    count = start = 0
    for piece in pieces:
        held.append(piece)
        count += len(piece)
        while count > _WINDOW:
            samples = np.concatenate(held)
            levels = np.convolve(loudness(samples[_EARLIEST_CUT:_WINDOW]), np.ones(3), "valid")
            last_quietest = len(levels) - 1 - int(levels[::-1].argmin())
            cut = _EARLIEST_CUT + last_quietest * _STEP + 3 * _STEP // 2
            yield start * 1000 // SAMPLE_RATE, samples[:cut]
            held, count, start = [samples[cut:]], count - cut, start + cut
    if count:
        yield start * 1000 // SAMPLE_RATE, np.concatenate(held)
