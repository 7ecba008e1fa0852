"""One operation on one page: its ribbon, its durations and a picture of each phase."""

from pathlib import Path

from markupsafe import Markup

from surgical_jax.errors import UserError
from surgical_jax.media.images import encode_jpeg
from surgical_jax.media.video import Recording
from surgical_jax.reports.page import Card, Page
from surgical_jax.storage.cache import digest
from surgical_jax.timeline.timeline import (
    CORRECTED,
    MODEL,
    OUTPUTS,
    PICTURE_FILE,
    REVIEWED,
    Timeline,
)
from surgical_jax.timeline.track import INSTRUMENTS
from vidlpro_jax.archive.checks import whole_seconds
from vidlpro_jax.archive.ledger import CASE_PAGE, Receipt
from vidlpro_jax.archive.summaries import Summary, summarise
from vidlpro_jax.phases.arrays import is_array_file

_SOURCES = {
    MODEL: "The phases are the model's, and have not been checked.",
    CORRECTED: "The phases have been corrected, but are not marked as reviewed.",
    REVIEWED: "The phases have been reviewed.",
}
_PICTURE_SIDE, _PICTURE_QUALITY = 160, 75
# So that it prints on one sheet.
_STYLE = Markup(
    "<style>.gallery { grid-template-columns: repeat(auto-fill, minmax(240px, 1fr)); }"
    "@media print { body { margin: 0; zoom: .6; max-width: none; } }</style>"
)


def _pictures(timeline: Timeline) -> list[Card]:
    """From the middle of each phase's longest stretch inside the body."""
    # A person's phase may run on through what screening found.
    inside = (x for x in timeline.main.without(timeline.outside).segments() if x.label)
    longest = {x.label: x for x in sorted(inside, key=lambda x: x.end - x.start)}
    moments = sorted(((x.start + x.end) / 2, str(label)) for label, x in longest.items())
    frames = Recording(timeline.case).frames([1000 * time for time, _ in moments], _PICTURE_SIDE)
    return [
        Card([encode_jpeg(frame, _PICTURE_QUALITY)], {whole_seconds(time): label})
        for (time, label), frame in zip(moments, frames, strict=True)
        if frame is not None
    ]


def _page(summary: Summary, timeline: Timeline) -> Page:
    def time_and_share(seconds: float) -> list[str]:
        return [whole_seconds(seconds), f"{seconds / summary.seconds:.0%}"]

    page = Page(summary.name, f"{whole_seconds(summary.seconds)} long. {_SOURCES[summary.source]}")
    page.markup(_STYLE)
    for notice in summary.notices:
        page.notice(notice)
    page.figure(OUTPUTS[PICTURE_FILE](timeline))  # type: ignore[arg-type]
    columns = ["Phase", "Time", "Share", *["90% interval"] * bool(summary.intervals)]
    rows = (
        [x, *time_and_share(time), " to ".join(map(whole_seconds, summary.intervals.get(x, ())))]
        for x, time in (summary.phases | summary.unphased).items()
    )
    page.table(columns, (row[: len(columns)] for row in rows))
    if summary.instruments:
        rows = (
            [name, *time_and_share(summary.instrument_seconds(name)), f"{len(stretches):,}"]
            for name, stretches in summary.instruments.items()
        )
        by = ", by the model" * (timeline.source_of(INSTRUMENTS) == MODEL)
        page.table([f"Instrument{by}", "In view", "Share", "Stretches"], rows)
    for track, (source, times) in summary.tracks.items():
        rows = ([label, *time_and_share(time)] for label, time in times.items() if time)
        page.table([track + ", by the model" * (source == MODEL), "Time", "Share"], rows)
    return page


def write_case_page(
    path: Path, summary: Summary, timeline: Timeline, receipt: Receipt | None = None
) -> None:
    """A page that shows this timeline already stays, so that its video is not opened again.

    A stored timeline comes with its `receipt`, since other footage may now lie in its place.
    """
    further = map(timeline.segments_of, timeline.settings.get("corrected", ()))
    shown = digest(timeline.segments, summary.source, summary.phases, *further)
    mark = Markup("<!-- {} -->").format(shown)
    if path.is_file() and mark.encode() in path.read_bytes():
        return
    page = _page(summary, timeline)
    try:
        if receipt and not receipt.shows(timeline.case):
            raise UserError("The video has been moved or changed.")
        if is_array_file(timeline.case.path):
            raise UserError("The timeline was made from features.")
        page.gallery(_pictures(timeline))
        page.markup(mark)
    except UserError as error:
        page.paragraph(f"There are no pictures. {error}")
    page.write(path)


def write_with_page(timeline: Timeline, folder: Path, overwrite: bool) -> None:
    """All the files of a recording that is in no archive."""
    timeline.write(folder, overwrite)
    (page := folder / CASE_PAGE).unlink(missing_ok=True)  # It may be of another video.
    write_case_page(page, summarise(timeline.case.name, timeline), timeline)
