"""A screened recording: from the scores of its frames to stretches of time."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from surgical_jax.errors import UserError
from surgical_jax.media.cases import Case
from surgical_jax.media.identity import VideoId
from surgical_jax.media.parts import PlacedFile
from surgical_jax.media.spans import Segment, Span, spans_where, total_seconds, widened
from surgical_jax.timeline.timeline import Timeline, source_notices
from surgical_jax.timeline.track import OUTSIDE, SCREENED, Track

FORMAT_VERSION = 1
MARGIN_SECONDS = 1.0
# A blurred view of the room often scores low, so a stretch goes on while its frames keep this share
# of the threshold.
CONTINUING_SHARE = 0.25


def outside_frames(scores: np.ndarray, threshold: float) -> np.ndarray:
    """Which of consecutive frames reach the threshold, or are doubtful and adjoin those that do."""
    doubtful = scores >= CONTINUING_SHARE * threshold
    runs = np.cumsum(~doubtful)
    return doubtful & np.isin(runs, runs[scores >= threshold])


def check_margin(margin: float) -> None:
    if not 0 <= margin < math.inf:
        raise UserError(f"The margin is {margin:g}. Give a number of seconds, 0 or more.")


class JudgedSpans(list[Span]):
    """Stretches to blank, which are enough only for the `video` that was judged."""

    def __init__(self, spans: Iterable[Span], video: VideoId | None) -> None:
        super().__init__(spans)
        self.video = video


@dataclasses.dataclass(frozen=True, eq=False)
class Screening(Timeline):
    """A judged frame stands for the time until the next one.

    Its tracks are the verdicts and their scores. `settings` has the `model`, `prompts`, `step` and
    `threshold`. If only some frames were looked at, `of_every_frame` looks at the rest.
    """

    video: VideoId | None = None
    of_every_frame: Callable[[], "Screening"] | None = None

    @classmethod
    def of(
        cls,
        case: Case,
        scored: Track,
        settings: dict[str, Any],
        gaps: Sequence[Segment] = (),
        parts: Sequence[PlacedFile] = (),
    ) -> "Screening":
        scores = scored.values.astype(float)
        is_outside = outside_frames(scores[:, 0], settings["threshold"])
        verdicts = np.where(np.isnan(scores), np.nan, is_outside[:, None])
        tracks = {SCREENED: verdicts, "score": scores}
        named = {name: Track([OUTSIDE], scored.edges, values) for name, values in tracks.items()}
        return cls(case, named, settings, gaps, parts, source_notices(case, gaps, parts))

    @property
    def duration(self) -> float:
        return float(self.edges[-1])

    @property
    def times(self) -> np.ndarray:
        """The second of each judged frame. They lie closer where the verdict changes."""
        return self.edges[:-1]

    @property
    def scores(self) -> np.ndarray:
        """From 0 for inside the body to 1 for outside, or NaN for a frame that shows nothing."""
        return self.tracks["score"].values[:, 0]

    @property
    def is_inside(self) -> np.ndarray:
        """A frame that shows nothing is neither inside nor outside."""
        return self.main.values[:, 0] == 0

    @property
    def no_signal(self) -> list[Span]:
        """Where the picture is black, of one colour, or lost to damage."""
        return spans_where(~self.main.known, self.edges)

    @property
    def is_unsafe(self) -> np.ndarray:
        """The step before a frame that is not inside may already be outside."""
        return ~self.is_inside | np.append(~self.is_inside[1:], False)

    def to_blank(self, margin: float = MARGIN_SECONDS) -> list[Span]:
        """All that was not judged inside, out to the frames that were, and `margin` seconds more.

        It first looks at every frame, if that has not been done. The frames next to a loss of
        signal have not been seen, so those stretches count too.
        """
        check_margin(margin)
        if self.of_every_frame:
            return self.of_every_frame().to_blank(margin)
        unsafe = spans_where(self.is_unsafe, self.edges)
        return JudgedSpans(widened(unsafe, margin, self.duration), self.video)

    def between(self, span: Span) -> slice:
        """Which of `times` and `scores` lie in a span."""
        return slice(*np.searchsorted(self.times, span).tolist())

    def to_dict(self) -> dict[str, Any]:
        outside = [
            self.describe(each) | {"score": round(float(self.scores[self.between(each)].max()), 4)}
            for each in self.outside
        ]
        return {
            "format_version": FORMAT_VERSION,
            "video": str(self.case.path),
            "duration": self.duration,
            "outside": outside,
            "outside_seconds": round(total_seconds(self.outside), 3),
            "no_signal": [self.describe(each) for each in self.no_signal],
            **self.source_as_json(),
        }
