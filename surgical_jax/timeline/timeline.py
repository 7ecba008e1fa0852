"""A recording's tracks, with their source and notices, and the files that hold them."""

import contextlib
import dataclasses
import html
import io
import textwrap
import threading
import zipfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from surgical_jax.errors import UserError
from surgical_jax.media.cases import Case
from surgical_jax.media.gaps import describe_gaps, gaps_as_json, gaps_from_json
from surgical_jax.media.parts import PlacedFile, place_in_files
from surgical_jax.media.spans import Segment, Span, clipped, spans_where
from surgical_jax.storage.files import (
    PathLike,
    check_format_version,
    keep_copy,
    read_json,
    to_json,
    whole_directory,
)
from surgical_jax.tables.reader import csv_lines
from surgical_jax.timeline.ribbons import ribbons
from surgical_jax.timeline.track import (
    INSTRUMENTS,
    OUTSIDE,
    PHASES,
    REASONS,
    SCREENED,
    UNLABELLED,
    Track,
    reason_track,
)

FORMAT_VERSION = 1
TABLE_FILE, JSON_FILE, ARRAYS_FILE = "timeline.csv", "timeline.json", "probabilities.npz"
PICTURE_FILE = "timeline.png"
MODEL, CORRECTED, REVIEWED = "model", "corrected", "reviewed"  # A timeline's `source`.
# The keys of timeline.json that are not settings.
_CONTENT = {"video", "segments", "tracks", *REASONS, "parts", "gaps", "notices"}
_EDITABLE = (".csv", ".vtt")
SYNTHETIC_MODEL = "This model was trained on synthetic data and knows no real surgery."
# Matplotlib's settings are shared by all threads.
_drawing = threading.Lock()


@dataclasses.dataclass(frozen=True, eq=False)
class Timeline:
    """What a model found in one recording, or what a person has made of that.

    Attributes:
        tracks: By name. The first gives the `segments`. All but `REASONS` have the same rows.
        settings: What made it, such as the `weights`, the `step` in seconds, and `look_ahead`: how
            many seconds of later video shape a moment's phase.
        gaps: What damage or a cut has taken from the recording. It counts as having no signal.
        parts: Where each file lies, if the case has several.
        notices: Sentences about what may make it wrong, for whoever reads it.
    """

    case: Case
    tracks: Mapping[str, Track]
    settings: dict[str, Any]
    gaps: Sequence[Segment] = ()
    parts: Sequence[PlacedFile] = ()
    notices: Sequence[str] = ()

    @property
    def main(self) -> Track:
        return next(iter(self.tracks.values()))

    @property
    def others(self) -> dict[str, Track]:
        """The further tracks that have any label, without `REASONS`."""
        return {k: x for k, x in list(self.tracks.items())[1:] if x.labels and k not in REASONS}

    @property
    def edges(self) -> np.ndarray:
        return self.main.edges

    @property
    def probabilities(self) -> np.ndarray:
        """[rows, phases]. Unless `calibrated`, they are softmax scores over the prompts."""
        return self.main.values

    @property
    def calibrated(self) -> bool:
        return bool(self.settings.get("calibrated"))

    @property
    def source(self) -> str:
        """Who gave the phases: MODEL, or a person, as CORRECTED or REVIEWED."""
        return str(self.settings.get("source", MODEL))

    @property
    def intervals(self) -> dict[str, list[float]]:
        """The ends of a 90% interval of each phase's seconds, where the model gives one."""
        return self.settings.get("intervals") or {}

    @property
    def instruments(self) -> dict[str, np.ndarray]:
        """For each that the model knows, the probability that it is in view at each row."""
        return self.tracks[INSTRUMENTS].columns() if INSTRUMENTS in self.tracks else {}

    @property
    def reasons(self) -> dict[str, list[Span]]:
        """Where there is no phase though there is a picture, by the reason."""
        return {x: self.tracks[name].spans(x) for name, x in REASONS.items() if name in self.tracks}

    @property
    def outside(self) -> list[Span]:
        """What screening found outside the body."""
        return self.reasons.get(OUTSIDE, [])

    @property
    def segments(self) -> list[Segment]:
        return self.main.segments(self.reasons)

    def segments_of(self, name: str) -> list[Segment]:
        """Those of any track. An overlapping one has a segment for each stretch of each label."""
        if not (track := self.tracks[name]).exclusive:
            return track.stretches()
        reasons, phased = self.reasons, spans_where(self.main.known, self.edges)
        return track.segments(reasons | {UNLABELLED: [*reasons.get(UNLABELLED, ()), *phased]})

    def source_of(self, name: str) -> str:
        """As `source`, for a further track."""
        is_models = self.source in (CORRECTED, REVIEWED) and name not in self.settings.get(
            "corrected", ()
        )
        return MODEL if is_models else self.source

    def screened(self, screening: "Timeline") -> "Timeline":
        """A copy that knows nothing of what a screening found outside the body."""
        tracks = {name: track.without(screening.outside) for name, track in self.tracks.items()}
        tracks |= {name: self.tracks[name] for name in REASONS.keys() & self.tracks.keys()}
        return dataclasses.replace(
            self,
            tracks=tracks | {SCREENED: reason_track(SCREENED, screening.outside)},
            settings=self.settings | {"screen": screening.settings},
        )

    def with_phases(self, phases: Track, **settings: Any) -> "Timeline":
        """A copy with another main track. The `intervals` were those of the old one, and go."""
        kept = {key: value for key, value in self.settings.items() if key != "intervals"}
        tracks = {**self.tracks, next(iter(self.tracks)): phases}
        return dataclasses.replace(self, tracks=tracks, settings=kept | settings)

    def following(self, earlier: "Timeline") -> "Timeline":
        """A copy without the steps that lie in a phase which does not hold them in `earlier`."""
        tracks, then, now = dict(self.tracks), earlier.edges[:-1], self.edges[:-1]
        for name in (name for name, track in earlier.others.items() if track.exclusive):
            held = set(
                zip(*(x.labels_at(then) for x in (earlier.main, earlier.tracks[name])), strict=True)
            )
            pairs = zip(self.main.labels_at(now), tracks[name].labels_at(now), strict=True)
            strays = np.array([pair not in held for pair in pairs])
            tracks[name] = tracks[name].without(spans_where(strays, self.edges))
        return dataclasses.replace(self, tracks=tracks)

    def renamed(self, names: Mapping[str, str]) -> "Timeline":
        """Phases that get one name add up their probabilities, and have no interval."""
        called = [names[label] for label in self.main.labels]
        if called == list(self.main.labels):
            return self
        labels = list(dict.fromkeys(called))
        joins = np.array([[name == label for label in labels] for name in called])
        main = dataclasses.replace(self.main, labels=labels, values=self.main.values @ joins)
        kept = {names[x]: ends for x, ends in self.intervals.items() if called.count(names[x]) == 1}
        return self.with_phases(main, intervals=kept)

    def corrected(
        self,
        segments: Iterable[Segment],
        labels: Sequence[str],
        source: str,
        further: Mapping[str, Track] | None = None,
    ) -> "Timeline":
        """A copy with a person's `segments` as its phases, and their `further` tracks.

        All else stays the model's, also the labels of an overlapping track that they left alone.
        """
        end, further = float(self.edges[-1]), further or {}
        own = Track.of(clipped(segments, end), labels)
        edges = np.unique(np.concatenate([x.edges for x in (self.main, own, *further.values())]))
        edges = edges[edges <= end]
        own, seen = own.with_edges(edges), self.main.with_edges(edges).known
        tracks = {k: x if k in REASONS else x.with_edges(edges) for k, x in self.tracks.items()}
        tracks[UNLABELLED] = reason_track(UNLABELLED, spans_where(seen & ~own.known, edges))
        found = dataclasses.replace(self, tracks=tracks).with_phases(own, source=source)
        tracks = dict(found.following(self).tracks)
        for name, track in further.items():
            columns = tracks[name].columns() if name in tracks else {}
            if track.exclusive:
                track = track.with_labels(list(dict.fromkeys([*columns, *track.labels])), 0)
            columns |= track.with_edges(edges).columns()
            values = np.column_stack(list(columns.values()))
            if track.exclusive:
                values[np.isnan(values).any(axis=1)] = np.nan
            tracks[name] = Track(list(columns), edges, values, track.exclusive)
        settings = found.settings | ({"corrected": list(further)} if further else {})
        return dataclasses.replace(found, tracks=tracks, settings=settings)

    def describe(self, span: Span | Segment, *fields: str) -> dict[str, Any]:
        """As JSON, and for a case of several files with where it lies in them."""
        own = {field: getattr(span, field) for field in ("start", "end", *fields)}
        return own | place_in_files(self.parts, span.start, span.end)

    def source_as_json(self) -> dict[str, Any]:
        return {
            **({"parts": [part.as_json() for part in self.parts]} if self.parts else {}),
            "gaps": gaps_as_json(self.gaps),
            "notices": list(self.notices),
            **self.settings,
        }

    def to_dict(self) -> dict[str, Any]:
        reasons = self.reasons

        def described(segments: Iterable[Segment]) -> list[dict[str, Any]]:
            fields = "label", "confidence"
            return [self.describe(x, *fields, *["note"] * (x.note in reasons)) for x in segments]

        found: dict[str, Any] = {"segments": described(self.segments)}
        if others := {name: described(self.segments_of(name)) for name in self.others}:
            found["tracks"] = {next(iter(self.tracks)): found["segments"], **others}
        found |= {
            k: list(map(Span._asdict, reasons[x])) for k, x in REASONS.items() if x in reasons
        }
        return {"video": str(self.case.path), **found, **self.source_as_json()}

    def to_csv(self, video: PathLike | None = None) -> str:
        """A row for each segment. Once corrected, it serves as a table of labels."""
        name = {"video": str(video or self.case.path)}
        rows = [name | self.describe(x, "label", "confidence", "note") for x in self.segments]
        rows[0] |= {"notices": " ".join(self.notices)} if self.notices else {}
        return "".join(csv_lines(list(rows[0]), rows))

    def _files(self, suffixes: tuple[str, ...] = ("",)) -> dict[str, bytes]:
        made = {name: make(self) for name, make in OUTPUTS.items() if name.endswith(suffixes)}
        made |= {f"{name}.csv": track_csv(track) for name, track in self.others.items()}
        return {name: x.encode() if isinstance(x, str) else x for name, x in made.items()}

    def write(self, folder: PathLike, overwrite: bool = False) -> None:
        """Writes each of `OUTPUTS`, and a table for each further track: instruments.csv.

        With `overwrite` it replaces an earlier timeline, and keeps a copy of any edit to that.
        """
        folder, files, earlier = Path(folder), self._files(), {}
        with contextlib.suppress(UserError):
            earlier = read_timeline(folder)._files(_EDITABLE)
        with whole_directory(folder, overwrite) as draft:
            for name, content in files.items():
                (draft / name).write_bytes(content)
            for path in (folder / name for name in files | earlier if name.endswith(_EDITABLE)):
                if path.is_file() and path.read_bytes() != earlier.get(path.name):
                    keep_copy(path)
        for name in earlier.keys() - files.keys():
            (folder / name).unlink(missing_ok=True)


def source_notices(case: Case, gaps: Sequence[Segment], parts: Sequence[PlacedFile]) -> list[str]:
    """They name files without their folders, which are often named after patients."""
    cuts = (part.warning.replace(str(part.path), part.path.name) for part in parts)
    return list(filter(None, [describe_gaps(case.path.name, gaps), *cuts]))


def track_csv(track: Track) -> str:
    """A row for each step, from its time on. Cells are empty where there is no signal."""
    table = np.column_stack([track.edges[:-1], track.values]).tolist()
    rows = [[time, *("" if np.isnan(x) else round(x, 4) for x in xs)] for time, *xs in table]
    return "".join(csv_lines(["time", *track.labels], rows))


def _cue_time(seconds: float) -> str:
    minutes, milliseconds = divmod(round(1000 * seconds), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"


def _cue_text(text: str) -> str:
    return html.escape(" ".join(text.split()), quote=False)


def webvtt_chapters(segments: Iterable[Segment], notices: Iterable[str] = ()) -> str:
    cues = ["WEBVTT"]
    for number, each in enumerate(segments, 1):
        title = _cue_text(each.label or each.note)
        cues.append(f"{number}\n{_cue_time(each.start)} --> {_cue_time(each.end)}\n{title}")
    cues += [f"NOTE {_cue_text(notice)}" for notice in notices]
    return "\n\n".join(cues) + "\n"


def _picture(timeline: Timeline) -> bytes:
    with _drawing:
        return ribbons(
            {k: timeline.segments_of(k) for k, x in timeline.tracks.items() if x.exclusive},
            timeline.main.labels if timeline.main.exclusive else [],
            title="\n".join(
                [timeline.case.path.name, *(textwrap.fill(x, 120) for x in timeline.notices)]
            ),
            confidence=timeline.main if timeline.source == MODEL else None,
            overlapping=[track for track in timeline.others.values() if not track.exclusive],
        )


def _array_names(track: str) -> tuple[str, str]:
    """Of its values and its labels. A user's name for a track must not be that of another array."""
    return (
        (track, "instrument_names")
        if track == INSTRUMENTS
        else (f"track_{track}", f"names_{track}")
    )


def _arrays(timeline: Timeline) -> bytes:
    main, file = timeline.main, io.BytesIO()
    arrays: dict[str, Any] = {"edges": main.edges, "labels": main.labels}
    # The format has the instruments' arrays even where a model knows none.
    others = {INSTRUMENTS: Track([], main.edges, main.values[:, :0])} | timeline.others
    for name, track in others.items():
        arrays |= zip(_array_names(name), (track.values, np.array(track.labels, str)), strict=True)
    arrays |= {"tracks": list(others), "exclusive": [x.exclusive for x in others.values()]}
    np.savez(file, format_version=FORMAT_VERSION, probabilities=main.values, **arrays)
    return file.getvalue()


OUTPUTS: dict[str, Callable[[Timeline], str | bytes]] = {
    TABLE_FILE: Timeline.to_csv,
    "timeline.vtt": lambda timeline: webvtt_chapters(timeline.segments, timeline.notices),
    PICTURE_FILE: _picture,
    JSON_FILE: lambda timeline: to_json(timeline.to_dict(), indent=2) + "\n",
    ARRAYS_FILE: _arrays,
}


def _damaged(path: Path) -> UserError:
    return UserError(f"{path} is missing or damaged. Remove {path.parent}, and run phases again.")


def read_timeline(folder: PathLike) -> Timeline:
    """The timeline that was written to an operation's `folder`, with every probability."""
    path = Path(folder) / JSON_FILE
    try:
        stored = read_json(path)
        video, gaps = Path(stored["video"]), gaps_from_json(stored["gaps"])
        parts = list(map(PlacedFile.from_json, stored.get("parts", ())))
        reasons = {
            name: reason_track(name, [Span(each["start"], each["end"]) for each in stored[name]])
            for name in REASONS.keys() & stored.keys()
        }
    except (UserError, KeyError, TypeError) as error:
        raise _damaged(path) from error
    path = path.with_name(ARRAYS_FILE)
    try:
        with path.open("rb") as file, np.load(file) as loaded:
            arrays: dict[str, Any] = {"tracks": [INSTRUMENTS], "exclusive": [False], **loaded}
        version, edges = int(arrays["format_version"]), arrays["edges"]
        tracks = {PHASES: Track(arrays["labels"].tolist(), edges, arrays["probabilities"], True)}
        for name, exclusive in zip(map(str, arrays["tracks"]), arrays["exclusive"], strict=True):
            values, labels = (arrays[key] for key in _array_names(name))
            if labels.size:
                tracks[name] = Track(labels.tolist(), edges, values, bool(exclusive))
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise _damaged(path) from error
    check_format_version({"format_version": version}, FORMAT_VERSION, path)
    case = Case(video.stem, tuple(part.path for part in parts) or (video,), video)
    settings = {key: value for key, value in stored.items() if key not in _CONTENT}
    notices = stored.get("notices") or source_notices(case, gaps, parts)
    return Timeline(case, tracks | reasons, settings, gaps, parts, notices)
