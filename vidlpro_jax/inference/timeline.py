"""One recording as a sequence of phases."""

import dataclasses
import html
import itertools
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from surgical_jax.errors import UserError
from surgical_jax.media.cases import as_case
from surgical_jax.media.gaps import Gap
from surgical_jax.media.images import Box
from surgical_jax.media.parts import PartSpan, locate, place_in_files
from surgical_jax.media.sources import VideoSource
from surgical_jax.media.video import Recording
from surgical_jax.nn.prediction import unusual_dtype
from surgical_jax.storage.files import PathLike, whole_directory, write_json, write_text
from surgical_jax.tables.reader import csv_lines
from vidlpro_jax.inference.embedder import Embedder
from vidlpro_jax.inference.outside import Screen, Stretches, cut_rows, screen_first, within
from vidlpro_jax.inference.ribbons import NO_SIGNAL, OUTSIDE, Presence, Span, ribbons
from vidlpro_jax.inference.sliding_windows import (
    MAX_WINDOW_SECONDS,
    Progress,
    VideoEmbeddings,
    embed_recording,
    plan_windows,
)
from vidlpro_jax.prompts import PromptClassifier, Prompts, PromptSource, load_prompts

FORMAT_VERSION = 1
ARRAYS_FILE = "probabilities.npz"


@dataclasses.dataclass(frozen=True)
class Segment:
    """Times are in seconds. Without a signal, or `outside` the body, there is no label."""

    start: float
    end: float
    label: str | None
    confidence: float | None
    outside: bool = False

    @property
    def note(self) -> str:
        """Why it has no label, or ""."""
        return OUTSIDE if self.outside else "" if self.label else NO_SIGNAL


@dataclasses.dataclass(frozen=True)
class Timeline:
    """From an embedding model, confidences are softmax scores over the prompts, not calibrated.

    A phase model's are calibrated, and its `prompts` only name the phases.

    Attributes:
        edges: Seconds. Row i of `probabilities` holds from `edges[i]` to `edges[i + 1]`.
        probabilities: A column for each label of `prompts`. NaN where there is no signal.
        look_ahead: How many seconds of later video shape a moment's phase.
        instruments: For each that the model knows, the probability that it is in view at each row.
        gaps: What damage or a cut has taken from the recording. It counts as having no signal.
        parts: Where each file lies, if the case has several. Then `video` is the `Case.path`.
        outside: The stretches that screening found outside the body. Their rows are NaN too.
    """

    video: Path
    prompts: Prompts
    edges: np.ndarray
    probabilities: np.ndarray
    look_ahead: float
    crop: Box | None
    settings: dict[str, Any]
    instruments: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    gaps: Sequence[Gap] = ()
    parts: Sequence[PartSpan] = ()
    outside: Stretches = ()

    @property
    def calibrated(self) -> bool:
        return bool(self.settings.get("calibrated"))

    @property
    def segments(self) -> list[Segment]:
        labels, best = list(self.prompts), self.probabilities.max(axis=1)
        classes = np.where(np.isnan(best), -1, self.probabilities.argmax(axis=1))
        outside = within(self.edges[:-1], self.outside)
        classes[outside] = -2
        changes = [0, *(np.flatnonzero(np.diff(classes)) + 1), len(classes)]
        return [
            Segment(
                float(self.edges[first]),
                float(self.edges[stop]),
                labels[classes[first]] if classes[first] >= 0 else None,
                round(float(best[first:stop].mean()), 4) if classes[first] >= 0 else None,
                bool(outside[first]),
            )
            for first, stop in itertools.pairwise(changes)
        ]

    def with_outside(self, stretches: Stretches) -> "Timeline":
        """A copy with no phase or instrument in these stretches. Rows are cut at their ends."""
        edges, rows = cut_rows(self.edges, stretches)
        kept = np.where(within(edges[:-1], stretches), np.nan, 1)
        return dataclasses.replace(
            self,
            edges=edges,
            probabilities=self.probabilities[rows] * kept[:, None],
            instruments={name: values[rows] * kept for name, values in self.instruments.items()},
            outside=sorted([*self.outside, *stretches]),
        )

    def screened(self, screen: Screen | None, stretches: Stretches) -> "Timeline":
        """`with_outside`, and with the settings of the screening that found them, if any did."""
        if not screen:
            return self
        settings = self.settings | {"screen": screen.settings}
        return dataclasses.replace(self.with_outside(stretches), settings=settings)

    def locate(self, seconds: float, ending: bool = False) -> tuple[Path, float]:
        """The file at a time in the case, and the seconds within it.

        At a join it is the later file, or the earlier one for a stretch that is `ending` there.
        """
        return locate(self.parts, seconds, ending) if self.parts else (self.video, seconds)

    def _row(self, segment: Segment, with_note: bool) -> dict[str, Any]:
        row = {key: getattr(segment, key) for key in ("start", "end", "label", "confidence")}
        row |= {"note": segment.note} if with_note else {}
        return row | place_in_files(self.parts, segment.start, segment.end)

    def to_dict(self) -> dict[str, Any]:
        outside = [{"start": start, "end": end} for start, end in self.outside]
        return {
            "video": str(self.video),
            "segments": [self._row(each, with_note=each.outside) for each in self.segments],
            **({"outside": outside} if outside or "screen" in self.settings else {}),
            **({"parts": [part.as_json() for part in self.parts]} if self.parts else {}),
            "look_ahead": self.look_ahead,
            "crop": self.crop,
            "gaps": [gap.as_json() for gap in self.gaps],
            "prompts": self.prompts,
            **self.settings,
        }

    def to_csv(self) -> str:
        """A row for each segment. Once corrected, it serves as a table of labels."""
        rows = [{"video": str(self.video)} | self._row(x, with_note=True) for x in self.segments]
        return "".join(csv_lines(list(rows[0]), rows))

    def instruments_csv(self) -> str:
        """A row for each step, from its time on. Cells are empty where there is no signal."""
        table = np.column_stack([self.edges[:-1], *self.instruments.values()]).tolist()
        rows = [[time, *("" if np.isnan(x) else round(x, 4) for x in xs)] for time, *xs in table]
        return "".join(csv_lines(["time", *self.instruments], rows))

    def to_webvtt(self) -> str:
        """Chapters, for a video player."""
        return webvtt_chapters((x.start, x.end, x.label or x.note) for x in self.segments)

    def to_png(self) -> bytes:
        spans = [
            (1000 * x.start, 1000 * x.end, OUTSIDE if x.outside else x.label) for x in self.segments
        ]
        return ribbons(
            {"phase": spans},
            list(self.prompts),
            title=self.video.name,
            confidence=(1000 * self.edges, self.probabilities.max(axis=1)),
            presence=Presence(1000 * self.edges, self.instruments),
        )

    def write(self, folder: PathLike, overwrite: bool = False) -> None:
        """Writes timeline.csv, .vtt, .png and .json, probabilities.npz, and any instruments.csv."""
        rows = len(self.probabilities)
        with whole_directory(folder, overwrite) as draft:
            (draft / "timeline.csv").write_bytes(self.to_csv().encode())
            write_text(draft / "timeline.vtt", self.to_webvtt())
            (draft / "timeline.png").write_bytes(self.to_png())
            write_json(draft / "timeline.json", self.to_dict())
            np.savez(
                draft / ARRAYS_FILE,
                format_version=FORMAT_VERSION,
                edges=self.edges,
                labels=np.array(list(self.prompts)),
                probabilities=self.probabilities,
                instrument_names=np.array(list(self.instruments), str),
                instruments=np.array(list(self.instruments.values())).reshape(-1, rows).T,
            )
            if self.instruments:
                (draft / "instruments.csv").write_bytes(self.instruments_csv().encode())


def _cue_time(seconds: float) -> str:
    minutes, milliseconds = divmod(round(1000 * seconds), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"


def webvtt_chapters(spans: Iterable[Span]) -> str:
    """From each one's start and end in seconds, and its label."""
    cues = ["WEBVTT"]
    for number, (start, end, label) in enumerate(spans, 1):
        title = html.escape(" ".join((label or NO_SIGNAL).split()), quote=False)
        cues.append(f"{number}\n{_cue_time(start)} --> {_cue_time(end)}\n{title}")
    return "\n\n".join(cues) + "\n"


def moving_average(values: np.ndarray, before: int, after: int) -> np.ndarray:
    """Each row's mean with its neighbours. Rows of NaN stay NaN, and count for nothing."""
    known, rows = ~np.isnan(values), np.arange(len(values))
    low, high = np.maximum(rows - before, 0), np.minimum(rows + after + 1, len(values))

    def window_sums(terms: np.ndarray) -> np.ndarray:
        totals = np.pad(np.cumsum(terms, axis=0), ((1, 0), (0, 0)))
        return totals[high] - totals[low]

    means = window_sums(np.where(known, values, 0)) / np.maximum(window_sums(known), 1)
    return np.where(known, means, np.nan)


def check_smoothing(smooth: float) -> None:
    if not 0 <= smooth <= MAX_WINDOW_SECONDS:
        raise UserError(f"Smoothing is {smooth}. Give 0 to {MAX_WINDOW_SECONDS} seconds.")


def phase_timeline(
    model: Embedder,
    video: VideoSource,
    prompts: PromptSource,
    *,
    window: float | None = None,
    step: float | None = None,
    frames: int | None = None,
    smooth: float = 0.0,
    causal: bool = False,
    cache: bool | PathLike = True,
    progress: Progress | None = None,
    so_far: Callable[[Timeline], object] | None = None,
    screen: Screen | None = None,
) -> Timeline:
    """Gives each moment of a recording the class of the nearest prompt.

    Args:
        video: A video, a folder of frames, a `Case`, or a list of consecutive files.
        window: Seconds that the model sees at once. By default, as long as its training clips.
        step: Seconds from one window to the next.
        frames: How many frames of each window it sees. By default, as in training.
        smooth: Averages the probabilities over this many seconds.
        causal: Windows and smoothing end at each moment, instead of being centred on it.
        cache: A folder for the embeddings, True for the user's cache folder, or False.
        progress: Called with the share of the video that has been read.
        so_far: Called now and then with the timeline of that share. The cache skips both.
        screen: A `Screener`. What it finds outside the body is marked, and gets no phase.
    """
    check_smoothing(smooth)
    described, windows = load_prompts(prompts), plan_windows(model, window, step, frames, causal)
    classifier = PromptClassifier(model.embed_texts, described, model.temperature)
    case = as_case(video)
    recording = Recording(case, model.preprocessing.get("folder_fps", 1.0))
    outside, progress = screen_first(screen, recording, cache, progress)

    def timeline_of(embedded: VideoEmbeddings) -> Timeline:
        tick = windows.tick_ms / 1000
        probabilities = np.full((len(embedded.blank), len(described)), np.nan)
        probabilities[~embedded.blank] = classifier.probabilities(embedded.vectors)[embedded.rows()]
        span = max(round(smooth / tick), 1)
        before, after = (span - 1, 0) if causal else (span // 2, span // 2)
        edges = np.minimum(np.arange(len(probabilities) + 1) * tick, embedded.duration_ms / 1000)
        return Timeline(
            video=case.path,
            prompts=described,
            edges=edges.round(3),
            probabilities=moving_average(probabilities, before, after),
            look_ahead=(windows.look_ahead_ticks + after) * tick,
            crop=embedded.crop,
            gaps=embedded.gaps,
            parts=recording.spans if len(case.parts) > 1 else (),
            settings={
                "window": windows.length * tick,
                "step": windows.step * tick,
                "frames": windows.frames,
                "smooth": smooth,
                "causal": causal,
                "weights": model.fingerprint,
                "synthetic": model.synthetic,
                **unusual_dtype(model),
            },
        ).screened(screen, outside)

    report = (lambda beginning: so_far(timeline_of(beginning))) if so_far else None
    return timeline_of(embed_recording(model, case, windows, cache, progress, report))
