"""Finding the user's videos, and the files that a playlist plays."""

import logging
import os
import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from surgical_jax.errors import UserError
from surgical_jax.media.images import IMAGE_SUFFIXES
from surgical_jax.storage.files import PathLike

DICOM_SUFFIXES = (".dcm", ".dicom")
DICOM_REMEDY = "Export video as MP4 and pictures as PNG, from the recorder or a DICOM viewer."
_MARK, _MARK_OFFSET = b"DICM", 128


def is_dicom(path: PathLike) -> bool:
    """Goes by the content, since archives often give these files no suffix."""
    try:
        with Path(path).open("rb") as file:
            return file.read(_MARK_OFFSET + len(_MARK))[_MARK_OFFSET:] == _MARK
    except OSError:
        return False


def refuse_dicom(paths: Iterable[PathLike]) -> None:
    for path in filter(is_dicom, paths):
        raise UserError(f"{path} is a DICOM file, which is not read. {DICOM_REMEDY}")


_LARGEST_PLAYLIST = 16_000_000
_DASH_PART_SUFFIXES = (".m4s", ".m4v", ".m4a", ".mp4", ".webm")


def _concat_names(text: str) -> Iterator[str]:
    for line in re.findall(r"^\s*file\s+(.+)", text, re.MULTILINE):
        words = shlex.shlex(line, posix=True)
        words.quotes, words.commenters, words.whitespace_split = "'", "", True
        try:
            yield next(words, "")
        except ValueError:  # An open quote runs to the end of the line.
            yield line.strip().strip("'")


def _hls_names(text: str) -> Iterator[str]:
    for line in filter(None, map(str.strip, text.splitlines())):
        yield from re.findall(r'URI="(.+?)"', line) if line.startswith("#") else [line]


def _listed(path: Path) -> list[Path]:
    try:
        if path.suffix.lower() in IMAGE_SUFFIXES or not path.is_file():
            return []
        with path.open("rb") as file:
            head = file.read(512)
            if b"<MPD" in head:  # A DASH manifest names its parts by a pattern.
                return sorted(p for p in path.parent.rglob("*") if p.suffix in _DASH_PART_SUFFIXES)
            if not head.startswith((b"ffconcat version", b"#EXTM3U")):
                return []
            text = (head + file.read(_LARGEST_PLAYLIST)).decode(errors="surrogateescape")
    except OSError:
        return []
    names = _hls_names(text) if text.startswith("#") else _concat_names(text)
    return [path.parent / name for name in names]


def playlist_parts(path: Path) -> list[Path]:
    """Every file named by an ffconcat, HLS or DASH playlist, or by one inside it. Else empty."""
    parts, seen = _listed(path), set()
    for part in parts:  # The list grows on the way.
        if (real := part.resolve()) not in seen:
            seen.add(real)
            parts += _listed(part)
    return parts


logger = logging.getLogger(__name__)

VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".ts", ".mts", ".m2ts"),
    *(".wmv", ".flv", ".ogv", ".3gp", ".mxf", ".vob", ".asf", ".m2t"),
)

# What our commands write beside each of these files. It would pass for footage or for labels.
_OWN_OUTPUTS = {
    "screening.json": ("blanked", "blanked.mp4"),
    "timeline.json": ("timeline.png", "instruments.csv"),
    "archive.json": ("durations.csv", "instrument_use.csv", "instrument_totals.csv"),
    "comparisons.csv": ("measures.csv", "figure.png"),
    "cut_clips.json": ("clips", "clips.csv"),
    "search.html": ("thumbnails",),
    "dropped.csv": ("kept", "dropped"),
    "results.json": ("truth", "predictions"),
}

VideoSource = PathLike | Iterable[PathLike]
"""A path, or consecutive files that are read as one recording: a `Case`, or a list of paths."""


def _may_be_dicom(name: str) -> bool:
    suffix = Path(name).suffix.lower()
    return not name.startswith(".") and (suffix in ("", *DICOM_SUFFIXES) or suffix[1:].isdigit())


def parts_of(source: VideoSource) -> tuple[Path, ...]:
    """The consecutive files of a recording. A path is its own only part."""
    if isinstance(source, str | os.PathLike):
        return (Path(source),)
    if not (parts := tuple(map(Path, source))):
        raise UserError("A recording needs at least one file, and the list is empty.")
    return parts


def walk(
    source: Path, on_error: Callable[[OSError], object] | None = None
) -> Iterator[tuple[Path, list[str]]]:
    """Each folder that is neither hidden nor our own output, once, with the names of its files."""
    seen = set()
    for folder, subfolders, names in os.walk(source, onerror=on_error, followlinks=True):
        if (real := os.path.realpath(folder)) in seen:  # A link may lead back up.
            subfolders.clear()
            continue
        seen.add(real)
        ours = {name for mark in _OWN_OUTPUTS.keys() & set(names) for name in _OWN_OUTPUTS[mark]}
        subfolders[:] = sorted(x for x in subfolders if not x.startswith(".") and x not in ours)
        yield Path(folder), [name for name in names if name not in ours]


def dicom_files(folder: Path, names: Iterable[str]) -> list[Path]:
    """Archives name DICOM files with no suffix, or with a long dotted number."""
    maybe = [folder / name for name in sorted(names) if _may_be_dicom(name)]
    return maybe if any(map(is_dicom, maybe[:3])) else []


def report_findings(source: Path, has_videos: bool, dicom: Sequence[Path]) -> None:
    """Refuses a folder with nothing to read, and says so if DICOM files were passed over."""
    if dicom:
        found = (
            f"{source} holds DICOM files, such as {dicom[0]}, which are not read. {DICOM_REMEDY}"
        )
        if not has_videos:
            raise UserError(found)
        logger.warning(found)
    if not has_videos:
        raise UserError(
            f"{source} holds no videos ({', '.join(VIDEO_SUFFIXES[:6])} and others). "
            "Name the folder that has the recordings."
        )


def find_videos(source: PathLike) -> list[Path]:
    """The file itself, or every video under a folder, as sorted absolute paths. None is hidden."""
    source = Path(source).absolute()
    if not source.exists():
        raise UserError(f"{source} does not exist. Name a video or a folder of videos.")
    if not source.is_dir():
        return [source]
    videos, dicom = [], []
    for folder, names in walk(source):
        videos += [
            folder / name
            for name in names
            if name.lower().endswith(VIDEO_SUFFIXES) and not name.startswith(".")
        ]
        dicom += dicom_files(folder, names)
    report_findings(source, bool(videos), dicom)
    return sorted(videos)


def readable(text: PathLike) -> str:
    """A file's name need not be valid Unicode, and a message must be."""
    return os.fspath(text).encode(errors="replace").decode()


def check_name(video: VideoSource) -> None:
    """A name that is not text cannot be written to a table or an index."""
    for name in map(str, parts_of(video)):
        if readable(name) != name:
            raise UserError(f"The name of {readable(name)} is not valid UTF-8. Rename it.")
