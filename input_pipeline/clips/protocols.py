"""Cuts the examples of an evaluation protocol from records, across record boundaries."""

import collections
import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from input_pipeline.clips.records import Clip, ClipRecords
from surgical_jax.errors import UserError, unknown
from surgical_jax.media.sampling import sample_frames, window_frames

PROTOCOLS = ("clips", "frames")
# A label file that skips a frame or two has not changed phase.
_LONGEST_GAP_IN_A_STRETCH = 2


@dataclasses.dataclass(frozen=True)
class Protocol:
    """`causal` windows end at their frame. `smooth` and `relaxed` are seconds."""

    name: str = "clips"
    clip_seconds: float = 45.0
    stride: int = 1
    causal: bool = False
    smooth: float = 0.0
    relaxed: float = 0.0

    def __post_init__(self) -> None:
        if self.name not in PROTOCOLS:
            raise unknown("protocol", self.name, PROTOCOLS)
        if not 0 < self.clip_seconds <= 3600:
            raise UserError(f"--clip_seconds is {self.clip_seconds}. It must be above 0, to 3600.")
        if self.stride < 1 or (self.stride > 1 and self.name != "frames"):
            raise UserError("--stride must be 1 or more, and needs --protocol frames.")
        if not 0 <= self.smooth <= 600:
            raise UserError(f"--smooth is {self.smooth}. Give 0 to 600 seconds.")
        if self.name != "frames" and (self.causal or self.smooth or self.relaxed):
            raise UserError("--causal, --smooth and --relaxed need --protocol frames.")


@dataclasses.dataclass(frozen=True, slots=True)
class Example:
    """What gets one prediction. `place` is its record, or the first frame of its window."""

    video: str
    operation: str
    label: str
    start_ms: int
    end_ms: int
    split: str
    place: int


def cut_clips(frames: np.ndarray, labels: Sequence[str], length: int) -> Iterator[tuple[int, str]]:
    """The first frame and the label of each whole clip, cut from the start of each stretch."""
    names = np.asarray(labels)
    breaks = (names[1:] != names[:-1]) | (np.diff(frames) > _LONGEST_GAP_IN_A_STRETCH + 1)
    edges = [0, *(np.flatnonzero(breaks) + 1), len(frames)]
    for low, high in itertools.pairwise(edges):
        for first in range(frames[low], frames[high - 1] + 2 - length, length):
            if frames[np.searchsorted(frames, first)] < first + length:
                yield first, labels[low]


class Examples:
    """The labelled examples of some splits, in order. Frames are read only when asked for.

    Clips that are already cut have `captions`: those of `items`, and then of `without_label`.
    """

    def __init__(self, splits: Sequence[ClipRecords], protocol: Protocol) -> None:
        info = splits[0].info
        self.already_cut = info.extra["content"] == "clips"
        if self.already_cut and protocol.name != "clips":
            raise UserError(
                "These records hold clips that are already cut, and are scored as they stand. For "
                "--protocol frames, --causal or --smooth, prepare a benchmark or labelled videos."
            )
        self.protocol, self._fps = protocol, info.settings["fps"]
        self._length = max(round(protocol.clip_seconds * self._fps), 1)
        self._records = {records.split: records for records in splits}
        self._read = functools.lru_cache(16)(lambda split, i: self._records[split][i].frames)
        # For each video, rows of (frame number, record, position in that record).
        self._frames: dict[str, np.ndarray] = {}
        self.items: list[Example] = []
        self.without_label: list[Example] = []
        self._captions: dict[Example, str] = {}
        for records in splits:
            (self._add_clips if self.already_cut else self._add_videos)(records)
        self.unlabelled = len(self.without_label)
        captioned = [*self.items, *self.without_label] if self.already_cut else []
        self.captions = [self._captions[item] for item in captioned]

    def _add_clips(self, records: ClipRecords) -> None:
        for index, clip in enumerate(records.without_frames()):
            span = clip.start_ms, clip.end_ms
            item = Example(clip.operation, clip.operation, clip.label, *span, records.split, index)
            (self.items if clip.label else self.without_label).append(item)
            self._captions[item] = clip.caption

    def _add_videos(self, records: ClipRecords) -> None:
        videos: dict[str, list[tuple[int, Clip]]] = collections.defaultdict(list)
        for index, clip in enumerate(records.without_frames()):
            videos[clip.video].append((index, clip))
        for video, clips in videos.items():
            rows = [
                (round(time * self._fps / 1000), index, position)
                for index, clip in clips
                for position, time in enumerate(clip.frame_times_ms)
            ]
            self._frames[video] = np.asfortranarray(rows)
            labels = [label for _, clip in clips for label in clip.frame_labels]
            for label, start, stop, first in self._cut(self._frames[video][:, 0], labels):
                span = round(start * 1000 / self._fps), round(stop * 1000 / self._fps)
                operation = clips[0][1].operation
                self.items.append(Example(video, operation, label, *span, records.split, first))

    def _cut(self, frames: np.ndarray, labels: list[str]) -> Iterator[tuple[str, int, int, int]]:
        """The label, the frames that it speaks for, and the first frame of the window."""
        if self.protocol.name == "clips":
            for first, label in cut_clips(frames, labels, self._length):
                yield label, first, first + self._length, first
        else:
            stride = self.protocol.stride
            before = self._length - 1 if self.protocol.causal else self._length // 2
            for frame, label in zip(frames[::stride].tolist(), labels[::stride], strict=True):
                yield label, frame, frame + stride, frame - before

    def frames(self, example: Example, count: int) -> list[bytes]:
        """`count` JPEGs spread evenly over the example. A short one repeats some."""
        if self.already_cut:
            stored = self._read(example.split, example.place)
            return [stored[index] for index in sample_frames(len(stored), count)]
        rows = self._frames[example.video]
        chosen = rows[window_frames(rows[:, 0], example.place, self._length, count)]
        return [
            self._read(example.split, record)[position] for _, record, position in chosen.tolist()
        ]
