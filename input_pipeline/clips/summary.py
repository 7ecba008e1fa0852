"""What a user checks after preparing clips: counts, over-long captions and a contact sheet."""

import collections
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from input_pipeline.clips.records import KIND, Clip, ClipRecords
from input_pipeline.records.splits import describe_records, splits_given
from input_pipeline.records.store import RecordsInfo, read_info
from input_pipeline.records.writer import describe_skipped
from surgical_jax.cli import Outcome
from surgical_jax.media.images import decode_jpeg, encode_jpeg, resize_short_side
from surgical_jax.reports.page import Card, Page
from surgical_jax.storage.files import PathLike
from surgical_jax.tables.quantities import clock_time, counted

CONTACT_SHEET = "contact_sheet.html"
TEXT_LENGTH = 64
_BERT = "google-bert/bert-base-uncased"
_CARDS_PER_SPLIT = 24
_MOST_NOTES = 30


def clip_card(clip: Clip) -> Card:
    shown = sorted({0, len(clip.frames) // 2, len(clip.frames) - 1})
    pictures = [encode_jpeg(resize_short_side(decode_jpeg(clip.frames[i]), 144), 80) for i in shown]
    span = f", {clock_time(clip.start_ms)} to {clock_time(clip.end_ms)}"
    source = clip.video if clip.operation in clip.video else f"{clip.operation}, {clip.video}"
    fields = {
        "Caption": clip.caption,
        "Label": clip.label,
        "From": source + (span if clip.end_ms - clip.start_ms > 1 else ""),
    }
    return Card(pictures, {name: text for name, text in fields.items() if text})


def _remarks(info: RecordsInfo) -> list[str]:
    return [*info.extra.get("notes", []), *describe_records(info)]


def _is_unsplit(info: RecordsInfo) -> bool:
    return info.extra["content"] == "operations" and not splits_given(info)


def _shown(info: RecordsInfo, split: str) -> str:
    """Operations without splits are stored as test, and yet are trained on."""
    return "all" if _is_unsplit(info) and len(info.counts) == 1 else split


def write_contact_sheet(path: PathLike) -> None:
    """Clips spread over each split, to see that captions and labels belong to their frames."""
    info = read_info(path, KIND)
    page = Page("Contact sheet", f"A sample of the records in {Path(path).resolve().name}")
    if info.synthetic:
        page.notice("This data is synthetic.")
    rows = [
        (_shown(info, split), len(info.operations[split]), count)
        for split, count in info.counts.items()
    ]
    page.table(("Split", "Operations", "Records"), rows)
    for remark in _remarks(info):
        page.paragraph(remark)
    for split, count in info.counts.items():
        records = ClipRecords(path, split)
        page.heading(_shown(info, split).capitalize())
        chosen = np.linspace(0, count - 1, min(count, _CARDS_PER_SPLIT)).round().astype(int)
        page.gallery(clip_card(records[index]) for index in chosen)
    if info.skipped:
        page.heading("Skipped")
        page.table(("Source", "Reason"), [(s["source"], s["reason"]) for s in info.skipped[:500]])
    page.write(Path(path) / CONTACT_SHEET)


def _token_counter() -> tuple[Callable[[str], int], bool]:
    """BERT's tokenizer if it is on this machine already, else its first stage. True if exact."""
    import huggingface_hub
    import tokenizers

    cached = huggingface_hub.try_to_load_from_cache(_BERT, "tokenizer.json")
    if isinstance(cached, str):
        bert = tokenizers.Tokenizer.from_file(cached)
        return lambda text: len(bert.encode(text).ids), True
    split = tokenizers.pre_tokenizers.BertPreTokenizer()
    return lambda text: len(split.pre_tokenize_str(text)) + len(["[CLS]", "[SEP]"]), False


def _clips(path: PathLike, info: RecordsInfo) -> Iterator[tuple[str, Clip]]:
    for split in info.counts:
        yield from ((split, clip) for clip in ClipRecords(path, split).without_frames())


def summarize_clips(path: PathLike) -> Outcome:
    """The closing words of `prepare`, and the same facts for --json."""
    info = read_info(path, KIND)
    count_tokens, exact = _token_counter()
    frames: collections.Counter[str] = collections.Counter()
    cut, thinned, longest_ms = 0, 0, 1000 * info.settings["max_frames"] / info.settings["fps"]
    for split, clip in _clips(path, info):
        frames[split] += len(clip.frame_times_ms)
        cut += count_tokens(clip.caption) > TEXT_LENGTH
        thinned += clip.end_ms - clip.start_ms > longest_ms + 1
    written, whole = sum(info.counts.values()), info.extra["content"] == "operations"
    noun = "record" if whole else "clip"
    lines = [f"{path} holds {counted(written, 'synthetic ' * info.synthetic + noun)}."]
    lines += [
        f"  {_shown(info, split):<10} {counted(count, noun)}, {counted(frames[split], 'frame')}, "
        + counted(len(info.operations[split]), "operation")
        for split, count in info.counts.items()
    ]
    if _is_unsplit(info):
        lines.append("Nothing is held out: `fit` and `train` learn from every operation.")
    if info.settings["fps"] != 1:
        lines.append(f"Frames are stored at {info.settings['fps']:g} a second.")
    method = (
        f"the tokenizer of {_BERT}"
        if exact
        else "words and punctuation marks, since BERT's tokenizer is not downloaded yet and splits "
        "rare words further"
    )
    if not whole:
        lines.append(
            f"{'' if exact else 'At least '}{counted(cut, 'caption')} would be cut at "
            f"{TEXT_LENGTH} tokens (counted with {method})."
        )
    if thinned:
        lines.append(
            f"Longer than {longest_ms / 1000:g} s: {counted(thinned, 'clip')}, whose "
            f"{info.settings['max_frames']} frames are spread over the whole clip."
        )
    remarks, sheet = _remarks(info), Path(path) / CONTACT_SHEET
    lines += remarks[:_MOST_NOTES]
    if len(remarks) > _MOST_NOTES:
        lines.append(f"The contact sheet has {len(remarks) - _MOST_NOTES} more remarks.")
    lines += [describe_skipped(info.skipped), f"Contact sheet: {sheet}"]
    data: dict[str, Any] = {
        "written": written,
        "skipped": info.skipped,
        "splits": info.counts,
        "all_train": _is_unsplit(info),
        "frames": dict(frames),
        "operations": info.operations,
        "dataset": info.extra.get("dataset") or None,
        "notes": remarks,
        "captions_cut": {"count": cut, "length": TEXT_LENGTH, "exact": exact, "method": method},
        "contact_sheet": sheet,
    }
    return Outcome(data, "\n".join(filter(None, lines)))
