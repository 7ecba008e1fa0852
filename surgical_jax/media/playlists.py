"""The files that a playlist plays. Its own text says nothing about which recording it is."""

import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from surgical_jax.media.images import IMAGE_SUFFIXES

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
