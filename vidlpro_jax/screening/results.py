"""The files that `vidlpro screen` writes for one case."""

import contextlib
import dataclasses
import json
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from surgical_jax.errors import UserError
from surgical_jax.jobs.progress import Progress, part_of
from surgical_jax.media.cases import Case, as_case
from surgical_jax.media.identity import whole_hash
from surgical_jax.media.sources import VideoSource
from surgical_jax.media.spans import merged, widened
from surgical_jax.media.video import probe
from surgical_jax.storage.cache import CacheChoice
from surgical_jax.storage.files import (
    PathLike,
    read_json,
    refuse_existing,
    to_json,
    whole_directory,
    write_json,
)
from surgical_jax.tables.reader import write_csv
from vidlpro_jax.archive.ledger import ARCHIVE_FILE, Ledger
from vidlpro_jax.screening.blanking import write_blanked
from vidlpro_jax.screening.by_hand import Blank, KeptBlank, blanks_of, read_kept, tie, write_kept
from vidlpro_jax.screening.contact_sheet import contact_sheet, still_text
from vidlpro_jax.screening.finding import Screener
from vidlpro_jax.screening.stretches import MARGIN_SECONDS, JudgedSpans, check_margin

RESULT, TABLE, SHEET = "screening.json", "outside.csv", "contact_sheet.html"
# The copy is alone in its folder, which can be sent whole. A link to it lies beside the sheet.
COPY, LINK = Path("blanked", "blanked.mp4"), "blanked.mp4"
_COLUMNS = ("operation", "start", "end", "score", "file", "file_start", "last_file", "file_end")


@dataclasses.dataclass(frozen=True)
class Blanking:
    """How to make the copy.

    `also` has what a person found, by the case's name: (start, end), or (start, end, region).
    """

    margin: float = MARGIN_SECONDS
    also: Mapping[str, Sequence[tuple[Any, ...]]] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        check_margin(self.margin)

    def check_names(self, names: Collection[str]) -> None:
        """A stretch under a mistyped name would stay in the copy."""
        if unknown := [name for name in self.also if name not in names]:
            raise UserError(
                f"There are stretches to blank for {unknown[0]!r}, which is not among the "
                f"operations. Use the names in {TABLE}, such as {next(iter(names))!r}."
            )

    def added(self, case: Case) -> list[KeptBlank]:
        return tie(case, self.also.get(case.name, ()))


def write_table(path: Path, results: Mapping[str, Mapping[str, Any]]) -> None:
    """A row for each stretch of each case. For a case of one file, that file has the same times."""
    rows = (
        {"operation": name, "file": result["video"], "last_file": result["video"]}
        | {"file_start": stretch["start"], "file_end": stretch["end"]}
        | stretch
        for name, result in results.items()
        for stretch in result["outside"]
    )
    write_csv(path, _COLUMNS, rows)


def _as_json(blanks: Sequence[Blank]) -> Any:
    return json.loads(to_json([blank._asdict() for blank in blanks]))


def fill_folder(
    screener: Screener,
    blanking: Blanking | None,
    kept: Sequence[KeptBlank],
    cache: CacheChoice,
    case: Case,
    folder: Path,
    progress: Progress | None = None,
) -> dict[str, Any]:
    """Screens a case and writes its files. Returns what screening.json holds."""
    by_hand = blanks_of(case, [*kept, *blanking.added(case)]) if blanking else []
    share = 0.7 if blanking else 1
    screening = screener.screen(case, cache, part_of(progress, 0, share), bool(blanking))
    result, blanked = screening.to_dict(), None
    if blanking:
        margin, duration = blanking.margin, screening.duration
        added = widened([x[:2] for x in by_hand if not x.region], margin, duration)
        blanked = JudgedSpans(merged([*screening.to_blank(margin), *added]), screening.video)
        regions = [
            Blank(start - margin, end + margin, region) for start, end, region in by_hand if region
        ]
        write_blanked(case, blanked, folder / COPY, False, part_of(progress, share, 1), regions)
        with contextlib.suppress(OSError):  # FAT has no links.
            (folder / LINK).symlink_to(COPY)
        result |= {"margin": margin, "blanked": list(map(screening.describe, blanked))}
        result |= {"by_hand": _as_json(by_hand), "sha256": whole_hash(case)}
    texts = still_text(screening)
    result["still_text"] = [list(region) for region, _ in texts]
    contact_sheet(screening, texts, blanked, by_hand).write(folder / SHEET)
    write_table(folder / TABLE, {case.name: result})
    write_json(folder / RESULT, result)
    return result


def _result_with_copy(folder: Path) -> dict[str, Any]:
    """An earlier screening.json, if a copy was made with it."""
    with contextlib.suppress(UserError, TypeError):
        if "blanked" in (result := read_json(folder / RESULT)):
            return dict(result)
    return {}


def blanks_of_earlier_release(folder: Path, case: Case) -> list[KeptBlank]:
    """Its copy does not say which stretches were a person's, so all of them count as such."""
    result = _result_with_copy(folder)
    if "by_hand" in result or result.get("video") != str(case.path):
        return []
    stretches = []
    for each in result["blanked"]:
        margin = min(result["margin"], (each["end"] - each["start"]) / 2)
        start = round(each["start"] + margin, 3)
        stretches.append((start, max(round(each["end"] - margin, 3), start)))
    return tie(case, [each for each in stretches if 1000 * each[0] <= probe(case).duration_ms])


def has_current_copy(folder: Path, case: Case, kept: Sequence[KeptBlank]) -> bool:
    """Whether it was made from this very video, with all of its blanks."""
    result = _result_with_copy(folder)
    with contextlib.suppress(UserError):
        is_same = "sha256" in result and result["sha256"] == whole_hash(case)
        return is_same and result["by_hand"] == _as_json(blanks_of(case, kept))
    return False


def remove_copy(folder: Path) -> None:
    Ledger(folder).remove([LINK, COPY.as_posix()])


def check_copy_folder(folder: Path) -> None:
    """It is replaced whole, and may be sent whole."""
    for path in (folder / COPY.parent).glob("[!.]*"):
        if path.name != COPY.name:
            raise UserError(f"{path.parent} is for the copy alone. Move {path.name} out of it.")


def screen_video(
    video: VideoSource,
    out: PathLike,
    screener: Screener | None = None,
    *,
    blanking: Blanking | None = None,
    cache: CacheChoice = True,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Writes one case's files into `out`, and returns what screening.json holds.

    Args:
        video, cache: As for `Screener.screen`.
        screener: By default, `Screener()`.
        blanking: Also writes a blanked copy, with all that was ever blanked by hand in `out`.
        overwrite: Replaces earlier output in `out`.
    """
    case, out = as_case(video), Path(out)
    refuse_existing(out, overwrite)
    for part in case.parts:
        if part.resolve() in ((out / COPY).resolve(), (out / LINK).resolve()):
            raise UserError(f"{part} is to be screened, and is never changed. Name another --out.")
    earlier = _result_with_copy(out)
    # An archive keeps the blanks of all its cases.
    archive = out.parent if (out.parent / ARCHIVE_FILE).exists() else None
    kept = read_kept(archive or out)
    try:
        kept += blanks_of_earlier_release(out, case)
        if blanking:
            blanking.check_names([case.name])
            check_copy_folder(out)
            kept += blanking.added(case)
        with whole_directory(out, overwrite) as draft:
            write_kept(archive or draft, kept)
            result = fill_folder(screener or Screener(), blanking, kept, cache, case, draft)
            if earlier:  # It must not pass for the result of this screening.
                remove_copy(out)
    except BaseException:
        if earlier.get("video") == str(case.path) and not has_current_copy(out, case, kept):
            remove_copy(out)
        raise
    return result
