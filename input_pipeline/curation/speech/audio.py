"""A video's sound as short windows of 16 kHz mono samples, on the video's own clock."""

import contextlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import av
import numpy as np

from surgical_jax.errors import UserError
from surgical_jax.media.decoding.containers import open_video
from surgical_jax.media.decoding.layout import layout_of
from surgical_jax.media.decoding.sound import sound_packets

SAMPLE_RATE = 16_000
_STEP = SAMPLE_RATE // 10
_WINDOW = 30 * SAMPLE_RATE  # What Whisper hears at once.
_EARLIEST_CUT = 22 * SAMPLE_RATE
_SILENT_BELOW = 10 ** (-60 / 20)
# A channel is turned over if its correlation with the loudest, over about a second, is this low.
_OPPOSITE_BELOW, _MEMORY_PER_FRAME = -0.7, 0.98


def loudness(samples: np.ndarray) -> np.ndarray:
    """The standard deviation of each tenth of a second, which ignores a constant offset."""
    whole = len(samples) // _STEP * _STEP
    return samples[:whole].reshape(-1, _STEP).std(axis=1)


def is_silent(samples: np.ndarray) -> bool:
    return not (loudness(samples) > _SILENT_BELOW).any()


class UnreadableAudioError(UserError):
    """This video is skipped, whereas a fault of the model stops the run."""


@contextlib.contextmanager
def _as_audio_error() -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UnreadableAudioError(str(error)) from error


def audio_tracks(video: Path) -> list[tuple[int, int]]:
    """Each track's place among the audio tracks, and its channels. The main track is first."""
    with _as_audio_error(), open_video(video) as (container, _):
        main = container.streams.best("audio")
        tracks = sorted(enumerate(container.streams.audio), key=lambda each: each[1] is not main)
        return [
            (place, codec.channels) for place, track in tracks if (codec := track.codec_context)
        ]


def _resampled(packets: Iterable[Any]) -> Iterator[Any]:
    resampler: Any = None
    source = None
    for packet in packets:
        try:
            frames = packet.decode()
        except av.FFmpegError:
            continue  # It becomes a gap.
        for frame in frames:
            # A recording joined from parts can change its rate or channels on the way.
            if source != (source := (frame.format.name, frame.layout.name, frame.sample_rate)):
                yield from resampler.resample(None) if resampler else ()
                resampler = av.AudioResampler("flt", rate=SAMPLE_RATE)
            yield from resampler.resample(frame)
    if resampler is None:
        raise UserError("The audio track is empty or cannot be decoded.")
    yield from resampler.resample(None)


class _Mixer:
    """Adds up every channel. FFmpeg's downmix leaves some out, and refuses unnamed ones."""

    def __init__(self) -> None:
        self._products = np.zeros((0, 0))

    def mono(self, frame: Any) -> np.ndarray:
        channels = np.nan_to_num(frame.to_ndarray()).reshape(-1, frame.layout.nb_channels)
        if channels.shape[1] == 1:
            return channels[:, 0]
        products = channels.T.astype(float) @ channels
        if products.shape == self._products.shape:
            products += _MEMORY_PER_FRAME * self._products
        self._products, energies = products, products.diagonal()
        # A balanced microphone in a stereo socket gives opposite channels, which would cancel.
        loudest = energies.argmax()
        opposite = products[loudest] < _OPPOSITE_BELOW * np.sqrt(energies[loudest] * energies)
        weights = np.where(opposite, -1, 1) / np.sqrt(len(energies))
        return channels @ weights.astype(np.float32)


def read_samples(video: Path, track: int | None = None) -> Iterator[np.ndarray]:
    """Yields one of `audio_tracks` in pieces: by default, the first that is not silent.

    A late start or a gap is filled with silence.
    """
    with _as_audio_error():
        if track is None:
            track = next(sounding_tracks(video), 0)
        layout, mixer = layout_of(Path(video)), _Mixer()
        position, end = 0, round(layout.duration_ms) * SAMPLE_RATE // 1000
        with open_video(video) as (container, picture):
            packets = sound_packets(container, picture, container.streams.audio[track], layout)
            for frame in _resampled(packets):
                samples, start = mixer.mono(frame), position
                if frame.time is not None:
                    start = round((frame.time - layout.origin_ms / 1000) * SAMPLE_RATE)
                if start < 0:
                    samples = samples[-start:]
                elif layout.parts[1:] and start + len(samples) < position - _STEP:
                    continue  # Encoders pad each part's sound, which would add up over the joins.
                while min(start, end) - position > _STEP:
                    gap = min(start - position, _WINDOW)
                    position += gap
                    yield np.zeros(gap, np.float32)
                position += len(samples)
                yield samples


def sounding_tracks(video: Path) -> Iterator[int]:
    """The tracks that could hold narration, the main one first. A lone track is not listened to."""
    tracks = audio_tracks(video)
    for track, _ in tracks:
        with contextlib.suppress(UnreadableAudioError):
            heard = (samples for _, samples in windows(read_samples(video, track)))
            if len(tracks) == 1 or not all(map(is_silent, heard)):
                yield track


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
