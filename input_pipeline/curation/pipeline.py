"""GenSurg+: narrated videos to training records, one cached stage after another."""

import collections
import dataclasses
import functools
import itertools
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

from tqdm import tqdm

from input_pipeline.curation import output
from input_pipeline.curation.captions import captioner
from input_pipeline.curation.captions.replies import NoCaptionError
from input_pipeline.curation.duplicates import drop_identical, drop_reencoded
from input_pipeline.curation.frame_cache import cached_frames
from input_pipeline.curation.ledger import Ledger, Rejection, Stage
from input_pipeline.curation.outside import Screen, screen_videos
from input_pipeline.curation.settings import Captioning, Settings
from input_pipeline.curation.videos import Video, inspect_videos, list_videos, transcribe_videos
from input_pipeline.prepare.clips import prepare_clips
from input_pipeline.records.footage import FootageSurvey, Use
from input_pipeline.records.splits import assign_splits, earlier_splits
from input_pipeline.records.store import RecordsInfo
from input_pipeline.records.writer import describe_skipped
from surgical_jax.errors import UserError
from surgical_jax.storage.cache import Cache
from surgical_jax.storage.files import PathLike, write_json, write_json_lines

REQUESTS = "requests.jsonl"
SUMMARY = "curation.json"

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Summary:
    """A dry run has an `estimate` and no records. `unanswered` clips are asked for again later."""

    funnel: list[Stage]
    skipped: list[dict[str, str]]
    reasons: dict[str, int]
    splits: dict[str, int] = dataclasses.field(default_factory=dict)
    flagged: int = 0
    unanswered: int = 0
    estimate: captioner.Estimate | None = None

    def as_json(self) -> dict[str, object]:
        return {
            "written": sum(self.splits.values()),
            "splits": self.splits,
            "flagged": self.flagged,
            "unanswered": self.unanswered,
            **(dataclasses.asdict(self.estimate) if self.estimate else {}),
            "funnel": [stage._asdict() for stage in self.funnel],
            "reasons": self.reasons,
            "skipped": self.skipped,
        }


def _summarize(funnel: list[Stage], rejections: Iterator[Rejection]) -> Summary:
    skipped, reasons, unanswered = [], collections.Counter[str](), 0
    for item in rejections:
        skipped.append(item.skipped())
        reasons[item.reason] += 1
        unanswered += item.stage == "caption"
    return Summary(funnel, skipped, dict(reasons.most_common()), unanswered=unanswered)


def _narrate(
    videos: Sequence[Video], settings: Settings, cache: Cache, workers: int, scheduler: str | None
) -> list[Video]:
    videos = drop_identical(inspect_videos(videos, cache, workers, scheduler))
    videos = transcribe_videos(videos, settings.transcription, cache, workers, scheduler)
    return drop_reencoded(videos, cache)


def _announce_reuse(ledger: Ledger, captioning: Captioning) -> None:
    if len(captioning.accepted_models) == 1:
        return
    found = (captioner.caption_and_model(n, captioning, ledger.cache) for n in ledger.narrations())
    for model, count in collections.Counter(model for _, model in filter(None, found)).items():
        if model != captioning.caption_model:
            log.info(
                'Keeping %d captions that %s wrote. To replace them, pass --reuse_captions "".',
                count,
                model,
            )


def _dry_run(out: Path, ledger: Ledger, captioning: Captioning | None) -> Summary:
    """Writes out every request that a real run would send, so that it can be read first."""
    summary = _summarize(ledger.funnel(), ledger.rejections())
    if captioning is None:
        return dataclasses.replace(summary, estimate=captioner.Estimate("", "", 0, 0, 0))
    _announce_reuse(ledger, captioning)
    pending = functools.partial(captioner.unanswered, settings=captioning, cache=ledger.cache)
    requests = (
        {"model": captioning.caption_model, "messages": captioner.messages(narration, captioning)}
        for narration in pending(ledger.narrations())
    )
    write_json_lines(out / REQUESTS, requests)
    estimate = captioner.estimate(pending(ledger.narrations()), captioning)
    return dataclasses.replace(summary, estimate=estimate)


def _caption(ledger: Ledger, captioning: Captioning) -> Ledger:
    pending = functools.partial(captioner.unanswered, settings=captioning, cache=ledger.cache)
    plan = captioner.estimate(pending(ledger.narrations()), captioning)
    _announce_reuse(ledger, captioning)
    failures: dict[str, NoCaptionError] = {}
    if plan.requests:
        log.info("Sending %d narrations to %s at %s.", plan.requests, plan.model, plan.server)
        results = captioner.request_captions(pending(ledger.narrations()), captioning, ledger.cache)
        progress = tqdm(results, "Captioning", plan.requests, unit="clip", disable=None)
        failures = {key: failure for key, failure in progress if failure}
    return dataclasses.replace(ledger, captioning=captioning, failures=failures)


def _finish(
    out: Path, ledger: Ledger, funnel: list[Stage], info: RecordsInfo | None, flagged: int
) -> Summary:
    splits = info.counts if info else {}
    lost = [
        Rejection("records", item["source"], "unreadable frames", item["reason"])
        for item in (info.skipped if info else ())
    ]
    funnel = [*funnel, Stage("written", "clips", sum(splits.values()))]
    summary = _summarize(funnel, itertools.chain(ledger.rejections(), lost))
    summary = dataclasses.replace(summary, splits=splits, flagged=flagged)
    output.write_rejections(out, itertools.chain(ledger.rejections(), lost, ledger.remarks()))
    everything = itertools.chain(ledger.rejections(), lost, ledger.remarks())
    output.write_audit(out, funnel, everything, splits)
    write_json(out / SUMMARY, {"format_version": output.FORMAT_VERSION, **summary.as_json()})
    return summary


def curate(
    source: PathLike,
    out: PathLike,
    settings: Settings,
    *,
    cache: PathLike | None = None,
    workers: int = 1,
    scheduler: str | None = None,
    dry_run: bool = False,
    overwrite: bool = False,
    screen: Screen | None = None,
) -> Summary:
    """Brings the records and the audit in `out` up to date with the videos in `source`.

    Args:
        source: The narrated videos, with any transcripts beside them.
        out: The folder for the manifest, the records and the audit.
        settings: Those of transcription, the filters, captioning, the stored frames and the split.
        cache: The folder that keeps finished work. By default it is `out`/cache.
        workers: The number of local processes. 1 works in this process.
        scheduler: The address of a Dask cluster to work on, whose workers see the same files.
        dry_run: Whether to stop before captioning, and write out the requests that it would send.
        overwrite: Whether to replace what `out` holds, even an edited manifest or another source's.
        screen: With it, a clip is dropped if any of it is outside the body.
    """
    out, captioning = Path(out).absolute(), settings.captioning
    assign_splits((), settings.validation_share)  # Refuses a bad share before the long work.
    if captioning and not dry_run:
        captioner.api_key(captioning)
    videos = list_videos(source, settings.transcription.language)
    with output.claimed(out, overwrite):
        if not (overwrite or dry_run):
            output.refuse_edited_manifest(out)
            output.refuse_other_source(out, Path(source).resolve())
        store = Cache(Path(cache or out / "cache").absolute())
        videos = _narrate(videos, settings, store, workers, scheduler)
        if screen:
            videos = screen_videos(videos, screen, settings.filters, store, scheduler)
        ledger = Ledger(videos, store, settings.filters, is_screened=screen is not None)
        if dry_run:
            return _dry_run(out, ledger, captioning)
        if captioning:
            ledger = _caption(ledger, captioning)

        clips, flagged = collections.Counter[str](), 0
        for row in ledger.rows():
            clips[str(row["operation"])] += 1
            flagged += bool(row["flag"])
        funnel = [*ledger.funnel(), Stage("captioned", "clips", clips.total())]
        if not clips:
            skipped = describe_skipped(_finish(out, ledger, funnel, None, 0).skipped)
            raise UserError(f"Nothing was usable: see {out / output.AUDIT}.\n{skipped}")
        if not overwrite:
            output.refuse_edited_manifest(out)  # Again, as hours may have passed.
        share = settings.validation_share
        used = (Use(v.operation, v.path) for v in ledger.videos if v.operation in clips)
        same = FootageSurvey(workers=workers, scheduler=scheduler).relate(used)
        unstated = ((name, "") for name in clips)
        splits = assign_splits(unstated, share, earlier=earlier_splits(out, share), same=same)
        rows = (row | {"split": splits[str(row["operation"])]} for row in ledger.rows())
        output.write_manifest(out, Path(source).resolve(), rows)
        info = prepare_clips(
            out / output.MANIFEST,
            out,
            workers=workers,
            scheduler=scheduler,
            overwrite=True,
            validation_share=share,
            extract=functools.partial(cached_frames, store),
            **dataclasses.asdict(settings.frames),
        )
        (out / REQUESTS).unlink(missing_ok=True)
        return _finish(out, ledger, funnel, info, flagged)
