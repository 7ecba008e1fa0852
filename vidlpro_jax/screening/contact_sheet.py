"""The page on which a person checks what was found, and looks for what was not."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from surgical_jax.media.images import Box, cut_out, encode_jpeg
from surgical_jax.media.parts import locate
from surgical_jax.media.sampling import sample_frames
from surgical_jax.media.spans import Span, total_seconds
from surgical_jax.media.video import Recording
from surgical_jax.reports.page import Card, Page
from surgical_jax.tables.quantities import clock_time, counted
from vidlpro_jax.screening.by_hand import BY_HAND, Blank
from vidlpro_jax.screening.still_text import SHORT_SIDE, find_still_text
from vidlpro_jax.screening.stretches import Screening

NO_GUARANTEE = (
    "Screening helps a person to review endoscopic video. It is no guarantee of de-identification."
)
_SHORT_SIDE = 160
_MOST_STRETCHES, _FRAMES_PER_STRETCH = 300, 3
_KEPT_FRAMES = 24
# The kept frames with the highest scores would otherwise all be of one moment.
_APART_SECONDS = 5


def _closest_calls(screening: Screening, kept: np.ndarray) -> list[int]:
    chosen: list[int] = []
    for index in kept[np.argsort(-screening.scores[kept], kind="stable")].tolist():
        if (np.abs(screening.times[chosen] - screening.times[index]) >= _APART_SECONDS).all():
            chosen.append(index)
        if len(chosen) == _KEPT_FRAMES:
            break
    return chosen


def _spread(indices: np.ndarray, most: int) -> list[int]:
    return indices[sample_frames(len(indices), min(len(indices), most))].tolist()


def _even_sample(screening: Screening, chosen: np.ndarray) -> list[int]:
    """Even in time, although judged frames lie closer where the picture changes."""
    [indices] = np.nonzero(chosen)
    _, firsts = np.unique(screening.times[indices] // screening.settings["step"], return_index=True)
    return _spread(indices[firsts], _KEPT_FRAMES)


def still_text(screening: Screening) -> list[tuple[Box, np.ndarray]]:
    """Regions of the views inside that may hold text, each with a frame that shows it."""
    times = np.rint(1000 * screening.times[_even_sample(screening, screening.is_inside)])
    frames = Recording(screening.case).frames(times, SHORT_SIDE)
    return find_still_text(frame for frame in frames if frame is not None)


def as_flag(region: Sequence[float]) -> str:
    return "--region " + ",".join(f"{side:g}" for side in region)


def _text_card(region: Box, frame: np.ndarray) -> Card:
    outlined = Image.fromarray(frame)
    sides = np.multiply(region, 2 * [outlined.width - 1, outlined.height - 1]).tolist()
    ImageDraw.Draw(outlined).rectangle(sides, outline="cyan", width=3)
    pictures = [encode_jpeg(each, 75) for each in (np.asarray(outlined), cut_out(frame, region))]
    return Card(pictures, {"To blank it": as_flag(region)})


def _longest(stretches: Sequence[Span]) -> list[Span]:
    return sorted(sorted(stretches, key=lambda each: each.start - each.end)[:_MOST_STRETCHES])


def _thumbnails(screening: Screening, indices: set[int]) -> dict[int, bytes]:
    order = sorted(indices)
    frames = Recording(screening.case).frames(np.rint(1000 * screening.times[order]), _SHORT_SIDE)
    pairs = zip(order, frames, strict=True)
    return {index: encode_jpeg(frame, 75) for index, frame in pairs if frame is not None}


def _place(screening: Screening, start: float, end: float | None = None) -> dict[str, str]:
    until = "" if end is None else f" to {clock_time(1000 * end)}"
    fields = {"Time": clock_time(1000 * start) + until}
    if screening.parts:
        file, seconds = locate(screening.parts, start)
        fields["File"] = f"{file.name}, from {clock_time(1000 * seconds)}"
    return fields


def contact_sheet(
    screening: Screening,
    texts: Sequence[tuple[Box, np.ndarray]],
    blanked: Sequence[Span] | None,
    by_hand: Sequence[Blank],
) -> Page:
    """`blanked` are the stretches that a copy lacks. Their frames are not shown as kept."""
    everything, is_kept = np.arange(len(screening.times)), screening.is_inside
    for stretch in blanked or ():
        is_kept[screening.between(stretch)] = False
    found = {"Outside the body": screening.outside, "No signal": screening.no_signal}
    strips = {
        stretch: _spread(everything[screening.between(stretch)], _FRAMES_PER_STRETCH)
        for stretches in found.values()
        for stretch in _longest(stretches)
    }
    samples = {
        "Kept: the closest calls": _closest_calls(screening, everything[is_kept]),
        "Kept: an even sample": _even_sample(screening, is_kept),
    }
    pictures = _thumbnails(screening, set().union(*strips.values(), *samples.values()))

    def card(indices: list[int], fields: dict[str, str], tone: str = "") -> Card:
        if not np.isnan(score := screening.scores[indices].max()):
            fields["Score"] = f"{score:.2f}"
        return Card([pictures[index] for index in indices if index in pictures], fields, tone)

    settings, seconds = screening.settings, total_seconds(screening.outside)
    changes = "" if blanked is None else " and wherever the picture changes"
    page = Page(
        f"Screening of {screening.case.name}",
        f"{clock_time(1000 * seconds)} of {clock_time(1000 * screening.duration)} is outside the "
        f"body, judged every {settings['step']:g} s{changes}. A stretch needs a score of "
        f"{settings['threshold']:g}.",
    )
    page.notice(
        "This page holds the very pictures that may identify someone. Handle it as you handle "
        f"the original, and do not send it with a blanked copy. {NO_GUARANTEE}"
    )
    for notice in screening.notices:
        page.notice(notice)
    if texts:
        page.heading(f"Still text ({len(texts)})")
        page.paragraph("These marks stay while the scene moves. A copy shows them unless blanked.")
        page.gallery(_text_card(*each) for each in texts)
    if by_hand:
        page.heading(f"Blanked by hand ({len(by_hand):,})")
        page.paragraph(f"{BY_HAND} keeps these for every later copy.")
        page.table(
            ("Time", "Left, top, right, bottom"),
            (
                (_place(screening, start, end)["Time"], ", ".join(map(str, region or ["All"])))
                for start, end, region in by_hand
            ),
        )
    for title, stretches in found.items():
        is_outside = stretches is found["Outside the body"]
        if stretches or is_outside:
            page.heading(f"{title} ({len(stretches):,})")
        if len(stretches) > _MOST_STRETCHES:
            page.paragraph(f"The {_MOST_STRETCHES} longest. screening.json lists them all.")
        tone = "bad" if is_outside else ""
        page.gallery(card(strips[s], _place(screening, *s), tone) for s in _longest(stretches))
    for title, indices in samples.items():
        if indices:
            page.heading(f"{title} ({counted(len(indices), 'frame')})")
            page.gallery(card([i], _place(screening, screening.times[i])) for i in indices)
    return page
