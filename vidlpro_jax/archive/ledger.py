"""What an archive's folder holds: which cases are done, from which videos, with which settings.

archive.json has the settings, and the cases of the last finished run. `.cases/` has a receipt for
each case. Whoever computes a case writes its receipt, so a kill loses only the cases in hand.
"""

import contextlib
import dataclasses
import hashlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from surgical_jax.errors import UserError
from surgical_jax.media.cases import Case
from surgical_jax.media.cases.case import safe_name
from surgical_jax.media.identity import VideoId
from surgical_jax.storage.files import (
    check_format_version,
    keep_copy,
    read_json,
    whole_directory,
    whole_file,
    write_json,
)
from surgical_jax.storage.permissions import note_source, pass_on_mode

FORMAT_VERSION = 1
ARCHIVE_FILE = "archive.json"
RECEIPTS = ".cases"
# It follows the corrections, so no receipt has it. It goes with the results that it shows.
CASE_PAGE = "summary.html"

_LIKE_A_SUMMARY = re.compile(r".*\.(csv|html|json)", re.IGNORECASE)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def output_name(case_name: str) -> str:
    """The case's own name, with a hash if that cannot name a folder or might be a summary's."""
    name = safe_name(case_name)
    is_usable = name == case_name and not _LIKE_A_SUMMARY.fullmatch(name)
    return name if is_usable else f"{name}-{_digest(case_name)[:8]}"


def read_listing(folder: Path) -> dict[str, Any]:
    """The content of archive.json."""
    stored = read_json(path := folder / ARCHIVE_FILE)
    note_source(path)
    check_format_version(stored, FORMAT_VERSION, path)
    if not {"command", "settings", "cases", "skipped", "summaries"} <= stored.keys():
        raise UserError(f"{path} is damaged. Run the command again with --overwrite.")
    return dict(stored)


@dataclasses.dataclass(frozen=True)
class Receipt:
    """`content`, `whole` and `stamps` are the videos' `VideoId`.

    `files` has the hash of each result, by its path within the archive.
    """

    name: str
    settings_key: str
    parts: list[str]
    stamps: list[list[int]]
    content: str
    files: dict[str, str]
    whole: str = ""

    def shows(self, case: Case) -> bool:
        """Whether the case's videos hold what they held then, wherever they are now."""
        sizes, *times = zip(*self.stamps, strict=True)  # Earlier releases stamped each part.
        video = VideoId(self.content, self.whole, [sum(sizes), *map(max, times)])
        return video.matches(case, same_place=self.parts == [str(part) for part in case.parts])


def _read_receipt(path: Path) -> Receipt | None:
    try:
        return Receipt(**read_json(path))
    except (UserError, TypeError):
        return None


@dataclasses.dataclass(frozen=True)
class Ledger:
    """A case's results are a folder, or one file if there is a `suffix`."""

    folder: Path
    settings_key: str = ""
    suffix: str = ""
    overwrite: bool = False

    def output_of(self, name: str) -> Path:
        return self.folder / f"{output_name(name)}{self.suffix}"

    def _receipt_path(self, name: str) -> Path:
        return self.folder / RECEIPTS / f"{_digest(name)[:32]}.json"

    def receipt(self, name: str) -> Receipt | None:
        return _read_receipt(self._receipt_path(name))

    def receipts(self) -> Iterator[Receipt]:
        return filter(None, map(_read_receipt, (self.folder / RECEIPTS).glob("*.json")))

    def edited(self, receipt: Receipt) -> list[Path]:
        paths = {self.folder / name: digest for name, digest in receipt.files.items()}
        return [path for path, was in paths.items() if path.is_file() and file_digest(path) != was]

    def is_done(self, case: Case) -> bool:
        receipt = self.receipt(case.name)
        if receipt is None or receipt.settings_key != self.settings_key:
            return False
        try:
            return (
                # Results name their videos, so those of a video that has moved are written again.
                receipt.parts == [str(part) for part in case.parts]
                and all((self.folder / name).is_file() for name in receipt.files)
                and receipt.shows(case)
                and not (self.overwrite and self.edited(receipt))
            )
        except UserError:  # The attempt to compute it will give the reason.
            return False

    def _refuse_to_replace(self, case: Case, earlier: Receipt | None) -> None:
        output, remedy = self.output_of(case.name), "Move it away, or pass --overwrite."
        if earlier is None:
            there = output.iterdir() if output.is_dir() else [output]
            if any(path.is_file() and not path.name.startswith(".") for path in there):
                raise UserError(f"{output} exists, and this command did not write it. {remedy}")
        elif edited := self.edited(earlier):
            raise UserError(f"{edited[0]} has been edited, and is now out of date. {remedy}")
        elif (
            {str(part) for part in case.parts}.isdisjoint(earlier.parts)
            and Path(earlier.parts[0]).exists()
            and output.exists()
            and not earlier.shows(case)
        ):
            raise UserError(f"{output} is of another video, {earlier.parts[0]}. {remedy}")

    def remove(self, names: list[str]) -> None:
        """Removes files of the archive, and the folders that this empties."""
        for path in (self.folder / name for name in names):
            if ".." in path.parts or not path.is_relative_to(self.folder):
                continue
            for place in (path, path.parent):
                pass_on_mode(place)
            path.unlink(missing_ok=True)
            with contextlib.suppress(OSError):
                for folder in path.relative_to(self.folder).parents[:-1]:
                    (self.folder / folder).rmdir()

    def _remove_results(self, receipt: Receipt) -> None:
        for path in self.edited(receipt):
            keep_copy(path)
        pages = [] if self.suffix else [f"{output_name(receipt.name)}/{CASE_PAGE}"]
        self.remove([*pages, *receipt.files])

    def clear(self) -> None:
        """Removes every case's results. The user's own files stay, and a copy of any edit."""
        for receipt in self.receipts():
            self._remove_results(receipt)
            self._receipt_path(receipt.name).unlink()

    @contextlib.contextmanager
    def writing(self, case: Case) -> Iterator[Path]:
        """Yields a draft of the case's results, which appear if the block ends well."""
        output, earlier = self.output_of(case.name), self.receipt(case.name)
        video = VideoId.of(case)  # Before the work, in case it changes meanwhile.
        if not self.overwrite:
            self._refuse_to_replace(case, earlier)
        if earlier and all(map(Path.exists, case)) and not earlier.shows(case):
            self._remove_results(earlier)  # They must not stay if the new video fails.
        with whole_file(output) if self.suffix else whole_directory(output, True) as draft:
            yield draft
            files = {
                (output / path.relative_to(draft)).relative_to(self.folder).as_posix(): path
                for path in sorted([draft, *draft.rglob("*")])
                if path.is_file()
            }
            digests = {name: file_digest(path) for name, path in files.items()}
            parts = [str(part) for part in case.parts]
            receipt = Receipt(
                case.name,
                self.settings_key,
                parts,
                [list(video.stamp)],
                video.sample,
                digests,
                video.whole,
            )
            # The old files go, then the receipt comes, then the new files. Wherever a kill falls,
            # the receipt finds a file missing, and never one that it does not describe.
            if earlier:
                self._remove_results(earlier)
            for path in filter(Path.is_file, (self.folder / name for name in files)):
                keep_copy(path)  # No command wrote it.
            write_json(self._receipt_path(case.name), dataclasses.asdict(receipt))
