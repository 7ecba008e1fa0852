"""Labelled operations as captioned clips, so that pretraining can learn from labels alone."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence

from input_pipeline.clips.records import Clip, ClipRecords
from surgical_jax.storage.files import PathLike

_BY_FRAME = ("frames", "frame_labels", "frame_times_ms", "frame_instruments")


class LabelledWindows(ClipRecords):
    """The records of some splits, each cut into equal windows of at most `seconds`.

    A record has one label, and so has each of its windows. `captions` has each label's text.
    """

    def __init__(
        self, path: PathLike, splits: Sequence[str], seconds: float, captions: Mapping[str, str]
    ) -> None:
        super().__init__(path, splits[0])
        self._sources, self._captions = [ClipRecords(path, split) for split in splits], captions
        self._step_ms = 1000 / self.info.settings["fps"]
        longest = max(round(seconds * 1000 / self._step_ms), 1)
        # For each window: its split, its record, and its first frame and stop in that record.
        self._places: list[tuple[int, int, int, int]] = []
        for source, records in enumerate(self._sources):
            for index, clip in enumerate(records.without_frames()):
                frames = len(clip.frame_times_ms)
                count = math.ceil(frames / longest)
                edges = itertools.pairwise(n * frames // count for n in range(count + 1))
                self._places += [(source, index, first, stop) for first, stop in edges]

    def _window(self, clip: Clip, first: int, stop: int) -> Clip:
        parts = {name: getattr(clip, name)[first:stop] for name in _BY_FRAME}
        times = parts["frame_times_ms"]
        span = {"start_ms": times[0], "end_ms": round(times[-1] + self._step_ms)}
        return dataclasses.replace(clip, caption=self._captions[clip.label], **span, **parts)

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, index: int) -> Clip:
        source, record, first, stop = self._places[index]
        return self._window(self._sources[source][record], first, stop)

    def __repr__(self) -> str:
        return f"LabelledWindows({self._sources}, {len(self)}, {self._captions})"

    def without_frames(self) -> Iterator[Clip]:
        clips = itertools.chain.from_iterable(each.without_frames() for each in self._sources)
        by_record = itertools.groupby(self._places, lambda place: place[:2])
        for clip, (_, places) in zip(clips, by_record, strict=True):
            yield from (self._window(clip, first, stop) for *_, first, stop in places)
