"""The output folder: a manifest, which the user may have edited, and an audit.

The audit is what a person checks before training: the funnel, the rejections and some of the clips.
"""

import collections
import contextlib
import hashlib
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from input_pipeline.clips.records import ClipRecords
from input_pipeline.clips.summary import clip_card
from input_pipeline.curation.captions.replies import strays_from
from input_pipeline.curation.ledger import STRAYS, Rejection, Stage
from input_pipeline.records.writer import only_writer
from surgical_jax.errors import UserError
from surgical_jax.media.sources import readable
from surgical_jax.reports.page import Card, Page
from surgical_jax.storage.files import (
    check_format_version,
    read_json,
    refuse_existing,
    whole_file,
    write_json,
)
from surgical_jax.tables.reader import write_csv

FORMAT_VERSION = 1
MANIFEST = "manifest.csv"
AUDIT = "audit.html"
REJECTIONS = "rejected.csv"
_COLUMNS = ("video", "start", "end", "operation", "split", "flag", "caption", "transcript")
_STATE = ".curate/state.json"
_CARDS_PER_SPLIT = 90
_EXAMPLES_PER_REASON = 15


def _hash(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _state(out: Path) -> dict[str, Any]:
    state = read_json(out / _STATE)
    check_format_version(state, FORMAT_VERSION, out / _STATE)
    return state


def _our_manifests(out: Path) -> list[str]:
    return _state(out).get("manifests", [])


def _remember(out: Path, **changes: Any) -> None:
    earlier = _state(out) if (out / _STATE).exists() else {}
    write_json(out / _STATE, earlier | changes | {"format_version": FORMAT_VERSION})


def refuse_other_source(out: Path, source: Path) -> None:
    """A source that has moved, or a folder around the earlier one, loses nothing."""
    earlier = Path(_state(out).get("source", source))
    if earlier.exists() and not earlier.is_relative_to(source):
        raise UserError(
            f"{out} was curated from {earlier}. Name a folder that holds both, or another --out, "
            "or pass --overwrite to replace those records."
        )


def refuse_edited_manifest(out: Path) -> None:
    manifest = out / MANIFEST
    if manifest.exists() and _hash(manifest) not in _our_manifests(out):
        raise UserError(
            f"{manifest} was edited. Make records from it with `vidlpro prepare {manifest} "
            "--out DIR`. To curate again, rename it, or pass --overwrite to lose the edits."
        )


@contextlib.contextmanager
def claimed(out: Path, overwrite: bool) -> Iterator[None]:
    """Holds a new or earlier output folder, so that two runs never pay for the same captions."""
    if out.is_file():
        raise UserError(f"{out} is a file. Name a folder for the output.")
    if not (out / _STATE).parent.exists():
        refuse_existing(out, overwrite)
    with only_writer((out / _STATE).parent):
        if not (out / _STATE).exists():
            _remember(out)
        yield


def write_manifest(out: Path, source: Path, rows: Iterable[Mapping[str, object]]) -> None:
    with whole_file(out / MANIFEST) as draft:
        write_csv(draft, _COLUMNS, rows)
        # The old one stays known, in case a kill comes before the new one is in place.
        _remember(out, manifests=[*_our_manifests(out)[-3:], _hash(draft)], source=str(source))


def write_rejections(out: Path, rejections: Iterable[Rejection]) -> None:
    def row(item: Rejection) -> list[object]:
        times = [ms / 1000 for ms in item.span_ms] if item.span_ms else ["", ""]
        video, detail = readable(item.video), readable(item.detail)
        return [video, *times, item.stage, item.reason, detail, item.text]

    columns = ("video", "start", "end", "stage", "reason", "detail", "text")
    write_csv(out / REJECTIONS, columns, map(row, rejections))


def _funnel_picture(funnel: Sequence[Stage]) -> bytes:
    from surgical_jax.reports.plots import figure, to_png

    with figure(10, 2.4) as drawing:
        for axes, unit in zip(drawing.subplots(1, 2), ("videos", "clips"), strict=True):
            stages = [stage for stage in funnel if stage.unit == unit]
            bars = axes.barh([s.name for s in stages], [s.left for s in stages], color="#3b7ea8")
            axes.bar_label(bars, [f"{stage.left:,}" for stage in stages], padding=3)
            axes.set(title=unit.capitalize(), xticks=[], xlim=(0, 1.15 * max(stages[0].left, 1)))
            axes.spines["bottom"].set_visible(False)
            axes.invert_yaxis()
        return to_png(drawing)


def _cards(records: ClipRecords, indices: Sequence[int], tone: str) -> list[Card]:
    """An even sample of these records."""
    count = min(len(indices), _CARDS_PER_SPLIT)
    cards = []
    for place in np.linspace(0, len(indices) - 1, count).round().astype(int):
        clip = records[indices[place]]
        card = clip_card(clip)
        same = clip.transcript == clip.caption
        narration = "The same as the caption" if same else clip.transcript
        cards.append(Card(card.pictures, {**card.fields, "Narration": narration}, tone))
    return cards


def _add_rejections(page: Page, rejections: Iterable[Rejection]) -> None:
    counts: collections.Counter[str] = collections.Counter()
    examples = collections.defaultdict(list)
    for item in rejections:
        counts[item.reason] += 1
        if counts[item.reason] <= _EXAMPLES_PER_REASON:
            cells = Path(item.video).name, item.span, item.reason, item.detail, item.text[:300]
            examples[item.reason].append(list(map(readable, cells)))
    page.heading("Rejected")
    if not counts:
        page.paragraph("Nothing was rejected.")
        return
    page.table(("Reason", "Count"), counts.most_common())
    page.paragraph(f"Up to {_EXAMPLES_PER_REASON} of each kind. {REJECTIONS} has them all.")
    rows = itertools.chain.from_iterable(examples.values())
    page.table(("Video", "Time", "Reason", "Detail", "Text"), rows)


def write_audit(
    out: Path, funnel: Sequence[Stage], rejections: Iterable[Rejection], splits: Iterable[str]
) -> None:
    page = Page("Curation audit", f"What went into the records in {out.name}, and what did not")
    page.notice(
        "This is not de-identification. Frames, narration, captions and file names can all "
        "identify a patient: handle this page and the records as you handle the videos."
    )
    page.figure(_funnel_picture(funnel), "What is left after each stage")
    _add_rejections(page, rejections)
    for split in splits:
        records = ClipRecords(out, split)
        strays = [strays_from(c.transcript, c.caption) for c in records.without_frames()]
        for title, flagged, tone in (("flagged clips", True, "bad"), ("clips", False, "")):
            if indices := [index for index, flag in enumerate(strays) if flag == flagged]:
                cards = _cards(records, indices, tone)
                page.heading(f"{split.capitalize()}: {title} ({len(cards)} of {len(indices):,})")
                if flagged:
                    page.paragraph(f"Each caption {STRAYS}. Correct or remove it in {MANIFEST}.")
                page.gallery(cards)
    page.write(out / AUDIT)
