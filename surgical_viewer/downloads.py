"""A case's timeline as the files that `vidlpro phases` writes."""

import contextlib
from pathlib import Path

from input_pipeline.annotations.further_tracks import lanes_of
from surgical_jax.errors import UserError
from surgical_jax.media.spans import Segment
from surgical_jax.tables.reader import csv_lines
from surgical_jax.timeline.timeline import CORRECTED, MODEL, Timeline, track_csv, webvtt_chapters
from surgical_jax.timeline.track import INSTRUMENTS
from surgical_viewer.catalogue import ListedCase
from surgical_viewer.viewer import Viewer
from vidlpro_jax.labels.corrections import Corrections


def _video(listed: ListedCase) -> Path:
    return Path(listed.path.name) if listed.uploaded else listed.path


def _predicted(viewer: Viewer, listed: ListedCase) -> Timeline:
    prediction = viewer.prediction(listed)
    if not (prediction and prediction.timeline) or prediction.partial:
        raise UserError(f"{listed.name} has not been read to its end, so it has no timeline yet.")
    return prediction.timeline


def predicted_lanes(timeline: Timeline) -> dict[str, list[Segment]]:
    return {k: x for its in timeline.others.items() for k, x in lanes_of(*its).items()}


def _further_tracks(viewer: Viewer, listed: ListedCase, corrections: Corrections) -> str:
    lanes = {}
    with contextlib.suppress(UserError):  # There may be no model.
        lanes = predicted_lanes(_predicted(viewer, listed))
    own = {name: Corrections(its).within(listed.measure()) for name, its in corrections.lanes}
    rows = (
        [str(_video(listed)), *each[:3], name, CORRECTED if name in own else MODEL]
        for name, segments in (lanes | own).items()
        for each in segments
    )
    return "".join(csv_lines(["video", "start", "end", "label", "track", "source"], rows))


def download(viewer: Viewer, listed: ListedCase, name: str) -> str:
    """One of `DOWNLOADS`. Corrections take the place of the predicted phases."""
    video, corrections = _video(listed), viewer.corrections()[listed.id]
    if name == "tracks.csv":
        return _further_tracks(viewer, listed, corrections)
    if name == "instruments.csv":
        if not (timeline := _predicted(viewer, listed)).instruments:
            raise UserError("This model knows no instruments.")
        return track_csv(timeline.tracks[INSTRUMENTS])
    if corrections.stretches is None:
        timeline = _predicted(viewer, listed)
        return (
            timeline.to_csv(video)
            if name.endswith("csv")
            else webvtt_chapters(timeline.segments, timeline.notices)
        )
    segments = corrections.within(listed.measure())
    rows = ([str(video), *each[:3]] for each in segments)
    table = csv_lines(["video", "start", "end", "label"], rows)
    return "".join(table) if name.endswith("csv") else webvtt_chapters(segments)


DOWNLOADS = {
    "timeline.csv": "text/csv",
    "timeline.vtt": "text/vtt",
    "instruments.csv": "text/csv",
    "tracks.csv": "text/csv",
}
