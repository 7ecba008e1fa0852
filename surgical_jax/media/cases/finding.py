"""The cases of an archive: one for each file, for each folder, or as a table says."""

import collections
import contextlib
import dataclasses
import logging
import mimetypes
import re
from collections.abc import Iterator
from pathlib import Path

from surgical_jax.errors import UserError
from surgical_jax.media.cases.case import Case, as_case, safe_name
from surgical_jax.media.cases.folders import Folder
from surgical_jax.media.cases.order import natural_key
from surgical_jax.media.cases.table import Skip, read_cases
from surgical_jax.media.decoding.containers import open_video
from surgical_jax.media.images import IMAGE_SUFFIXES
from surgical_jax.media.sources import (
    DICOM_REMEDY,
    VIDEO_SUFFIXES,
    check_name,
    dicom_files,
    is_dicom,
    playlist_parts,
    readable,
    report_findings,
    walk,
)
from surgical_jax.storage.files import PathLike
from surgical_jax.tables.workbooks import split_sheet

logger = logging.getLogger(__name__)

FILES, FOLDERS = "files", "folders"
# Folders that a recorder makes inside a case's own. They say nothing about which case it is.
_RECORDERS_FOLDER = re.compile(
    r"videos?|movies?|dcim|\d{3}(gopro|media)|video_ts|private|avchd|bdmv|stream", re.IGNORECASE
)
_MOST_REASONS = 10


def _name(source: Path, folder: Path, *file: str) -> str:
    """From the place in the archive, so that it stays the same when other cases are added."""
    steps = [s for s in folder.relative_to(source).parts if not _RECORDERS_FOLDER.fullmatch(s)]
    return safe_name("_".join([*steps, *file]) or source.name)


def _with_distinct_names(cases: list[Case]) -> list[Case]:
    """Namesakes keep their suffixes, as a.mp4 and a.avi, and are numbered if that is not enough."""
    counts, named = collections.Counter(case.name.casefold() for case in cases), []
    taken = {name for name, count in counts.items() if count == 1}
    for case in cases:
        name = case.name
        if counts[name.casefold()] > 1:
            base = name = name + (case.path.suffix if case.path.is_file() else "")
            number = 1
            while name.casefold() in taken:
                number += 1
                name = f"{base} ({number})"
            taken.add(name.casefold())
        named.append(dataclasses.replace(case, name=name))
    return named


def _cases_in(folder: Folder, source: Path, joined: bool, frames: bool) -> Iterator[Case]:
    if not folder.videos:
        if frames and (folder.has_frames or (folder.path == source and folder.pictures)):
            yield Case(_name(source, folder.path), (folder.path,))
    elif joined:
        yield Case(_name(source, folder.path), tuple(folder.parts()), folder.path)
    else:
        if frames:
            folder.refuse_mixture()
        elif folder.has_frames:
            logger.warning("%s Only the videos are read.", folder.describe_mixture())
        for video in folder.videos:
            yield Case(_name(source, folder.path, video.stem), (video,))


def _why_unread(path: Path) -> str:
    """For footage that a folder's search passes over, and else ""."""
    if is_dicom(path):
        return f"{path} is a DICOM file, which is not read. {DICOM_REMEDY}"
    kind = mimetypes.guess_type(path.name)[0] or "video/"
    if (
        not kind.startswith(("video/", "application/octet"))
        or not path.is_file()
        or playlist_parts(path)
    ):
        return ""
    with contextlib.suppress(UserError), open_video(path) as (container, _):
        if container.format.name not in ("tty", "bin") and "pipe" not in container.format.name:
            return (
                f"{path} holds video under an unusual suffix. Name it alone, or convert it to MP4."
            )
    return ""


def _unread_footage(folder: Folder) -> Iterator[dict[str, str]]:
    """A series of DICOM files, which may be thousands, is listed by its first."""
    for name in sorted(folder.names):
        is_known = name.startswith(".") or name.lower().endswith(VIDEO_SUFFIXES + IMAGE_SUFFIXES)
        if not is_known and (reason := _why_unread(folder.path / name)):
            yield {"source": readable(folder.path / name), "reason": readable(reason)}
            if DICOM_REMEDY in reason and not folder.videos:
                return


def _search(
    source: Path, by_folder: bool, frames: bool, skip: Skip, unread: list[dict[str, str]]
) -> list[Case]:
    cases: list[Case] = []
    dicom, stills, faults = [], [], 0

    def unreadable(error: OSError) -> None:
        reason = f"Cannot read {error.filename}: {error.strerror}. Check its permissions."
        skip(error.filename, UserError(reason))

    def add(folder: Folder, joined: bool) -> None:
        nonlocal faults
        try:
            cases.extend(_cases_in(folder, source, joined, frames))
        except UserError as error:
            faults += 1
            skip(folder.path, error)

    top = Folder(source, [])
    for path, names in walk(source, unreadable):
        folder = Folder(path, names)
        dicom += dicom_files(path, names)[:1]
        unread += _unread_footage(folder)
        if folder.videos and not folder.has_frames:
            stills += folder.pictures[:1]
        if path == source:
            top = folder
            continue
        add(folder, by_folder)
        if by_folder and path.parent == source and not names and not any(path.iterdir()):
            skip(path, UserError(f"{path} is empty. Put the case's videos in it, or remove it."))
    # Beside the folders of other cases, a loose video is a case of its own, and pictures are none.
    is_alone = not cases and not faults
    if is_alone or top.videos or top.has_frames:
        add(top, by_folder and is_alone)
    report_findings(source, bool(cases or faults), dicom)
    if stills and frames:
        logger.warning("Pictures beside videos, such as %s, are not read.", stills[0])
    cases.sort(key=lambda case: (natural_key(case.name), natural_key(case.path)))
    return _with_distinct_names(cases)


def find_cases(
    source: PathLike,
    cases: PathLike = FILES,
    *,
    skipped: list[dict[str, str]] | None = None,
    frames: bool = True,
) -> list[Case]:
    """The cases under `source`, in natural order. None of their videos is opened.

    Each name is unique, whatever its capitals, and can name a file or a folder.

    Args:
        source: A folder, searched at any depth, or one video.
        cases: "files" for a case for each video. "folders" to read the videos of each folder as
            consecutive parts. Or a table with the columns operation and video, and maybe part.
        skipped: A bad case is added to this list, as its `source` and `reason`, instead of being
            raised. So is footage that is not read. It is still an error if no case is left.
        frames: Whether a folder of numbered frames is a case.
    """
    source = Path(source).resolve() if ".." in Path(source).parts else Path(source).absolute()
    reasons = []

    def skip(what: object, error: UserError) -> None:
        if skipped is None:
            raise error
        place, reason = readable(str(what)), readable(str(error))
        reasons.append(reason)
        skipped.append({"source": place, "reason": reason})

    if not source.exists():
        raise UserError(f"{source} does not exist. Name a video or a folder of videos.")
    if cases not in (FILES, FOLDERS):
        if not split_sheet(Path(cases))[0].is_file():
            raise UserError(f"--cases is {cases}. Give {FILES}, {FOLDERS}, or a table's file.")
        found = read_cases(cases, source if source.is_dir() else source.parent, skip)
    elif source.is_dir():
        found = _search(source, cases == FOLDERS, frames, skip, [] if skipped is None else skipped)
    else:
        found = [Case(safe_name(as_case(source).name), (source,))]
    usable = []
    for case in found:
        try:
            check_name(case)
            usable.append(case)
        except UserError as error:
            skip(case, error)
    if not usable:
        heading = ["No case was usable."] if len(reasons) > 1 else []
        raise UserError("\n  ".join([*heading, *reasons[:_MOST_REASONS]]))
    return usable
