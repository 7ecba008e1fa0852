"""Make training records from narrated videos, as GenSurg+ was made.

Drops mute and duplicate videos, transcribes the rest, cuts them into clips, filters and captions
those, and writes records and an audit into DIR. A transcript beside a video (subtitles, a table
of start,end,text, or the files of Whisper, WhisperX or whisper.cpp) is used instead of Whisper.
Narration is sent nowhere unless you pass --captioner openai. Running the command again does only
what is new or changed.

Example:
  vidlpro curate videos/ --out records/gensurg
  vidlpro curate videos/ --out records/gensurg --captioner openai --dry_run
"""

import argparse
import dataclasses
import logging
from pathlib import Path
from typing import TYPE_CHECKING, Any

from input_pipeline.clips.settings import ClipSettings, add_record_flags, fps_for, record_flags
from input_pipeline.curation.settings import Captioning, Filters, Settings, Transcription
from surgical_jax.cli import Outcome
from surgical_jax.jobs.workers import add_worker_flags
from surgical_jax.tables.text_files import read_lines
from vidlpro_jax.commands import _flags

if TYPE_CHECKING:
    from input_pipeline.curation.pipeline import Summary

_FLAGS: dict[Any, dict[str, tuple[type, str, str]]] = {
    Transcription: {
        "whisper": (str, "NAME", "a size from tiny to large or turbo, a hub name or a folder"),
        "language": (str, "CODE", "the language spoken, such as en; detected if left out"),
        "translate": (bool, "", "translate other languages into English"),
        "vocabulary": (str, "FILE", "sentences with your specialty's terms; empty for no hint"),
    },
    Filters: {
        "clip_seconds": (float, "N", "the length of a clip"),
        "min_clip_seconds": (float, "N", "drop a video's last clip if it is shorter"),
        "min_distinct_words": (int, "N", "drop a clip with fewer"),
        "max_repetition": (float, "SHARE", "drop a clip with more repeated three-word runs"),
    },
    Captioning: {
        "base_url": (str, "URL", "a server in place of OpenAI's (key: CAPTION_API_KEY)"),
        "caption_model": (str, "NAME", "the server's name for the model"),
        "instruction": (str, "FILE", "what to tell the model, in place of the built-in text"),
        "max_tokens": (int, "N", "the longest caption"),
        "reasoning_tokens": (int, "N", "further room, for a model that turns out to reason first"),
        "reasoning_effort": (str, "LEVEL", "such as low, for a model that takes it"),
        "reuse_captions": (str, "NAMES", "also use the cached captions of these models, as a,b"),
        "concurrency": (int, "N", "requests at a time"),
        "retries": (int, "N", "further tries after a rate limit, server error or time-out"),
        "timeout": (float, "SECONDS", "for each request"),
    },
}

log = logging.getLogger(__name__)


def add_stage_flags(parser: argparse.ArgumentParser, stage: Any) -> None:
    group = parser.add_argument_group(stage.__name__.lower())
    for name, (kind, metavar, meaning) in _FLAGS[stage].items():
        if kind is bool:
            group.add_argument(f"--{name}", action="store_true", help=meaning)
            continue
        default = getattr(stage, name)
        shown = "" if default is None or metavar == "FILE" else f" (default: {default})"
        group.add_argument(f"--{name}", type=kind, metavar=metavar, help=meaning + shown)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("videos", metavar="VIDEOS", help="a folder, with its subfolders, or a file")
    parser.add_argument("--out", required=True, metavar="DIR", help="for the records and the audit")
    parser.add_argument(
        "--captioner",
        choices=("transcript", "openai"),
        default="transcript",
        help="keep the narration (default), or send it to a language model (key: OPENAI_API_KEY)",
    )
    parser.add_argument(
        "--dry_run",
        action="store_true",
        help="transcribe and filter, then count requests and tokens and send nothing",
    )
    parser.add_argument(
        "--cache", metavar="DIR", help="for finished work (default: cache in --out)"
    )
    parser.add_argument(
        "--overwrite", action="store_true", help="replace an edited manifest, or other records"
    )
    parser.add_argument(
        "--validation_share",
        type=float,
        default=Settings.validation_share,
        metavar="SHARE",
        help="of the operations, to hold out (default: %(default)s)",
    )
    for stage in _FLAGS:
        add_stage_flags(parser, stage)
    _flags.add_screen(parser, "drop a clip if any of it is outside the body")
    add_record_flags(parser)
    add_worker_flags(parser)


def _given(args: argparse.Namespace, stage: Any) -> dict[str, Any]:
    return {
        name: "\n".join(read_lines(value)).strip() if metavar == "FILE" else value
        for name, (_, metavar, _) in _FLAGS[stage].items()
        if (value := getattr(args, name)) is not None
    }


def captioning_from(args: argparse.Namespace) -> Captioning:
    given = _given(args, Captioning)
    if "caption_model" in given:  # Whoever names a model wants that model's captions.
        given.setdefault("reuse_captions", "")
    return Captioning(**given)


def _settings(args: argparse.Namespace) -> Settings:
    captioning = _given(args, Captioning)
    if captioning and args.captioner != "openai":
        log.warning("--%s has no effect without --captioner openai.", next(iter(captioning)))
    filters = Filters(**_given(args, Filters))
    return Settings(
        Transcription(**_given(args, Transcription)),
        filters,
        captioning_from(args) if args.captioner == "openai" else None,
        dataclasses.replace(ClipSettings(fps=fps_for(filters.clip_seconds)), **record_flags(args)),
        args.validation_share,
    )


def _describe(summary: "Summary", out: Path) -> str:
    from input_pipeline.curation import output, pipeline

    lines = [f"{stage.left:>8,} {stage.unit} {stage.name}" for stage in summary.funnel]
    if summary.reasons:
        lines += ["Dropped:", *(f"{n:>8,} {reason}" for reason, n in summary.reasons.items())]
    if plan := summary.estimate:
        lines.append("Dry run: nothing was sent, and no records were written.")
        lines.append(
            f"{plan.requests:,} requests would go to {plan.model} at {plan.server}: about "
            f"{plan.input_tokens:,} tokens in, and at most {plan.max_output_tokens:,} out. "
            f"Read them in {out / pipeline.REQUESTS}."
            if plan.server
            else "0 requests: the narration is the caption, unless you pass --captioner openai."
        )
        return "\n".join(lines)
    splits = ", ".join(f"{count:,} {split}" for split, count in summary.splits.items())
    lines.append(f"Records: {out} ({splits})")
    if summary.unanswered:
        lines.append(f"Without a caption: {summary.unanswered:,}. Run this again to retry them.")
    if summary.flagged:
        lines.append(f"Flagged, but kept: {summary.flagged:,} that stray from their narration.")
    lines.append(f"Audit: {out / output.AUDIT}, with {output.REJECTIONS} and {output.MANIFEST}")
    return "\n".join(lines)


def run(args: argparse.Namespace) -> Outcome:
    from input_pipeline.clips.summary import summarize_clips
    from input_pipeline.curation.pipeline import curate

    screen = None
    if screener := _flags.optional_screener(args):
        from vidlpro_jax.screening.curation import ClipScreen

        screen = ClipScreen(screener)
    summary = curate(
        args.videos,
        args.out,
        _settings(args),
        cache=args.cache,
        workers=args.workers,
        scheduler=args.scheduler,
        dry_run=args.dry_run,
        overwrite=args.overwrite,
        screen=screen,
    )
    data, text = summary.as_json(), _describe(summary, Path(args.out))
    if not args.dry_run:
        data["captions_cut"] = cut = summarize_clips(args.out).data["captions_cut"]
        if cut["count"]:
            text += (
                f"\nCaptions over {cut['length']} tokens: {cut['count']:,}. Training cuts them, "
                "unless you raise data.text_length."
            )
    return Outcome(data, text)
