"""A case's timeline as the files that `vidlpro phases` writes."""

import dataclasses
from pathlib import Path

from surgical_jax.errors import UserError
from surgical_jax.tables.reader import csv_lines
from surgical_viewer.catalogue import ListedCase
from surgical_viewer.viewer import Viewer
from vidlpro_jax.inference.timeline import Timeline, webvtt_chapters


def _video(listed: ListedCase) -> Path:
    return Path(listed.path.name) if listed.uploaded else listed.path


def _predicted(viewer: Viewer, listed: ListedCase) -> Timeline:
    prediction = viewer.readings.prediction(listed)
    if not (prediction and prediction.timeline) or prediction.partial:
        raise UserError(f"{listed.name} has not been read to its end, so it has no timeline yet.")
    return dataclasses.replace(prediction.timeline, video=_video(listed))


def _corrected(viewer: Viewer, listed: ListedCase) -> list[tuple[float, float, str]] | None:
    corrections = viewer.corrections()[listed.id]
    return None if corrections.stretches is None else list(corrections.within(listed.measure()))


def timeline_csv(viewer: Viewer, listed: ListedCase) -> str:
    if (stretches := _corrected(viewer, listed)) is None:
        return _predicted(viewer, listed).to_csv()
    rows = ([str(_video(listed)), *stretch] for stretch in stretches)
    return "".join(csv_lines(["video", "start", "end", "label"], rows))


def timeline_vtt(viewer: Viewer, listed: ListedCase) -> str:
    if (stretches := _corrected(viewer, listed)) is None:
        return _predicted(viewer, listed).to_webvtt()
    return webvtt_chapters(stretches)


def instruments_csv(viewer: Viewer, listed: ListedCase) -> str:
    if not (timeline := _predicted(viewer, listed)).instruments:
        raise UserError("This model knows no instruments.")
    return timeline.instruments_csv()


DOWNLOADS = {
    "timeline.csv": (timeline_csv, "text/csv"),
    "timeline.vtt": (timeline_vtt, "text/vtt"),
    "instruments.csv": (instruments_csv, "text/csv"),
}
