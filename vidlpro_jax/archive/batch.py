"""Brings an archive up to date: only its new and changed cases are computed."""

import collections
import contextlib
import dataclasses
import functools
import hashlib
import json
import logging
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from surgical_jax.errors import UserError
from surgical_jax.jobs.cases import Work, check_workers, run_cases
from surgical_jax.jobs.progress import Progress
from surgical_jax.media.cases import Case, as_case, find_cases
from surgical_jax.media.sources import readable
from surgical_jax.storage import files
from surgical_jax.storage.files import (
    LOCK_FILE,
    PathLike,
    exclusive,
    keep_copy,
    refuse_existing,
    to_json,
    whole_directory,
    write_json,
    writing_to,
)
from surgical_jax.storage.permissions import pass_on_mode
from surgical_jax.tables.quantities import counted
from vidlpro_jax.archive.ledger import (
    ARCHIVE_FILE,
    FORMAT_VERSION,
    RECEIPTS,
    Ledger,
    file_digest,
    read_listing,
)

logger = logging.getLogger(__name__)

Fill = Callable[[Case, Path, Progress], object]
"""Writes a case's results to a draft. It raises UserError to skip the case."""

_MOST_REASONS = 10


@dataclasses.dataclass(frozen=True)
class Batch:
    """What a run left in `folder`.

    Attributes:
        cases: Those that have results, in order.
        added, kept: The names of the cases that this run computed, and of those that it found done.
        removed: Cases of earlier runs that are no longer among the videos. Their files stay.
        skipped: The `source` and `reason` of each case that failed.
    """

    folder: Path
    cases: list[Case]
    added: list[str]
    kept: list[str]
    removed: list[str]
    skipped: list[dict[str, str]]
    suffix: str = ""

    def output_of(self, name: str) -> Path:
        return Ledger(self.folder, suffix=self.suffix).output_of(name)

    def to_dict(self) -> dict[str, Any]:
        lists = {key: getattr(self, key) for key in ("added", "kept", "removed", "skipped")}
        return {"count": len(self.cases), **lists}

    def describe(self) -> str:
        """A few lines for the user."""
        held = f"{self.folder} holds {counted(len(self.cases), 'operation')}"
        lines = [f"{held}: {len(self.added):,} added, {len(self.kept):,} kept."]
        if self.removed:
            lines.append(
                f"Left out {len(self.removed):,} that are no longer among the videos, such as "
                f"{self.removed[0]}. Their files stay."
            )
        if self.skipped:
            lines += [f"Skipped {len(self.skipped):,}:", _listed(self.skipped)]
        return "\n".join(lines)


def _listed(skipped: Sequence[Mapping[str, str]]) -> str:
    lines = [f"  {Path(x['source']).name}: {x['reason']}" for x in skipped[:_MOST_REASONS]]
    more = len(skipped) - len(lines)
    return "\n".join(lines + [f"  and {more:,} more"] * bool(more))


def _start_writing(ledger: Ledger, start: Callable[[], Fill]) -> Work:
    fill = start()

    def work(case: Case, progress: Progress) -> None:
        with ledger.writing(case) as draft:
            fill(case, draft, progress)

    return work


def check_output(out: PathLike, overwrite: bool = False) -> None:
    """Refuses a folder that holds anything but an archive. Call it before loading a model."""
    if Path(out).is_file():
        raise UserError(f"{out} is a file. Name a folder for the output.")
    refuse_existing(out, overwrite or (Path(out) / ARCHIVE_FILE).exists())


def cases_of(
    videos: PathLike | Iterable[Case], cases: PathLike
) -> tuple[list[Case], list[dict[str, str]]]:
    """The cases under a path with those that had to be left out, or the cases that are given."""
    skipped: list[dict[str, str]] = []
    if isinstance(videos, str | os.PathLike):
        return find_cases(videos, cases, skipped=skipped), skipped
    found = [videos] if isinstance(videos, Case) else list(map(as_case, videos))
    if not found:
        raise UserError("The list of cases is empty.")
    name, count = collections.Counter(case.name.casefold() for case in found).most_common(1)[0]
    if count > 1:
        raise UserError(f"{count} cases are named {name}. Give each Case a name of its own.")
    return found, skipped


def _differences(earlier: Mapping[str, Any], wanted: Mapping[str, Any]) -> str:
    if earlier["command"] != wanted["command"]:
        return f"by `vidlpro {earlier['command']}`"
    old, new = earlier["settings"], wanted["settings"]
    if old.get("weights") != new.get("weights"):
        return f"by another model (weights {str(old.get('weights'))[:12]})"
    changed = [
        f"other {key}" if isinstance(value, dict | list) else f"{key} {to_json(value)}"
        for key, value in (dict.fromkeys(new) | old).items()
        if to_json(value) != to_json(new.get(key))  # The order of prompts counts.
    ]
    return f"with {' and '.join(changed)}" if changed else ""


def _remove_tables(folder: Path) -> None:
    """Of the tables about all the cases, a copy stays if it was edited."""
    with contextlib.suppress(UserError):
        for name, written in read_listing(folder).get("summary_hashes", {}).items():
            if (path := folder / Path(name).name).is_file():
                if file_digest(path) != written:
                    keep_copy(path)
                pass_on_mode(path)
                path.unlink()


def _claim(ledger: Ledger, listing: dict[str, Any]) -> None:
    """Leaves archive.json with these settings, and no result that was made with others."""
    folder, earlier = ledger.folder, None
    if (folder / ARCHIVE_FILE).exists():
        with contextlib.suppress(UserError) if ledger.overwrite else contextlib.nullcontext():
            earlier = read_listing(folder)
    if earlier:
        if not (made := _differences(earlier, listing)):
            return
        if any(ledger.receipts()) and not ledger.overwrite:
            raise UserError(
                f"{folder} was made {made}. Keep to that, name another output, or pass --overwrite "
                "to replace all its results."
            )
        _remove_tables(folder)
        ledger.remove(earlier["summaries"])
        ledger.clear()
    write_json(folder / ARCHIVE_FILE, listing)


def _writing(folder: Path) -> contextlib.AbstractContextManager[object]:
    busy = f"Another command is writing to {folder}. Wait for it, or name another output."
    return exclusive(folder / LOCK_FILE, busy)


def _publish(folder: Path, listing: dict[str, Any], summarise: Callable[[Path], object]) -> None:
    with whole_directory(folder, overwrite=True) as draft:
        summarise(draft)
        listing = listing | {
            "summaries": sorted(path.name for path in draft.iterdir() if path.is_file()),
            "summary_hashes": {x.name: file_digest(x) for x in sorted(draft.glob("*.csv"))},
        }
        _remove_tables(folder)
        # Not through the draft, which takes old files away first: this one marks the folder.
        write_json(folder / ARCHIVE_FILE, listing)


def summarise_again(folder: Path, summarise: Callable[[Path], object]) -> None:
    """Replaces the files about all the cases with those that `summarise` writes into a draft."""
    with writing_to(folder), _writing(folder):
        if not (listing := read_listing(folder))["cases"]:
            raise UserError(f"{folder} is unfinished. Run `vidlpro {listing['command']}` again.")
        if "summary_hashes" not in listing:  # An earlier release's tables may have been edited.
            for table in folder.glob("*.csv"):
                if table.name in listing["summaries"]:
                    keep_copy(table)
        _publish(folder, listing, summarise)


def update_archive(
    cases: Sequence[Case],
    out: PathLike,
    start: Callable[[], Fill],
    *,
    command: str,
    settings: Mapping[str, Any],
    skipped: Sequence[Mapping[str, str]] = (),
    suffix: str = "",
    prepare: Callable[[Ledger], object] | None = None,
    summarise: Callable[[Batch, Path], object] | None = None,
    noted: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    on_devices: bool = False,
) -> Batch:
    """Computes the cases that have no current results in `out`. It fails only if none is usable.

    Args:
        start, workers, scheduler, on_devices: As for `run_cases`, but `start` returns a `Fill`.
        command, settings: All that results depend on, besides the videos, as JSON values.
        skipped: What `find_cases` had to leave out, to be listed with the failures.
        suffix: Makes a case's results, and its `draft`, one file with this suffix.
        prepare: Called once `out` is this run's, before its cases are checked.
        summarise: Writes files about all the cases into a draft of `out`.
        noted: Further entries of archive.json, on which no case's results depend.
    """
    check_workers(workers)
    check_output(out, overwrite)
    folder, stored = Path(out).resolve(), json.loads(to_json(dict(settings)))
    listing = {"format_version": FORMAT_VERSION, "command": command, "settings": stored}
    listing |= noted or {}
    key = hashlib.sha256(to_json([command, sorted(stored.items())]).encode()).hexdigest()[:32]
    ledger = Ledger(folder, key, suffix, overwrite)
    with writing_to(folder), _writing(folder):
        for place in (folder, folder / RECEIPTS, *(ledger.output_of(x.name) for x in cases)):
            files.clear_abandoned(place)
        _claim(ledger, listing | {"cases": [], "skipped": [], "summaries": []})
        if prepare:
            prepare(ledger)
        done = dict.fromkeys(case.name for case in cases if ledger.is_done(case))
        waiting = [case for case in cases if case.name not in done]
        logger.info("%s: %s to do.", counted(len(cases), "operation"), f"{len(waiting):,}")

        writing = functools.partial(_start_writing, ledger, start)
        failures = run_cases(writing, waiting, workers, scheduler, on_devices)
        failed = [{"source": readable(x.name), "reason": why} for x, why in failures.items()]
        batch = Batch(
            folder,
            cases=[case for case in cases if case not in failures],
            added=[case.name for case in waiting if case not in failures],
            kept=list(done),
            removed=sorted({each.name for each in ledger.receipts()} - {x.name for x in cases}),
            skipped=[*map(dict, skipped), *failed],
            suffix=suffix,
        )
        if not batch.cases:
            raise UserError(f"No video was usable.\n{_listed(batch.skipped)}")
        listing |= {
            "cases": [{"name": case.name, "parts": case.parts} for case in batch.cases],
            "skipped": batch.skipped,
        }
        _publish(folder, listing, lambda draft: summarise and summarise(batch, draft))
    return batch
