"""The cases that the viewer shows. No other file is ever opened on the page's behalf."""

import dataclasses
import hashlib
import itertools
import os
import re
import shutil
import threading
import unicodedata
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path

from surgical_jax.errors import UserError
from surgical_jax.media.cases import Case, as_case
from surgical_jax.media.cases.case import safe_name
from surgical_jax.media.decoding.containers import open_video
from surgical_jax.media.identity import VideoId, file_stamp, sampled_hash, whole_hash
from surgical_jax.media.sources import playlist_parts, readable
from surgical_jax.media.video import Recording, is_picture, read_frames
from surgical_jax.storage.cache import digest


class UnknownCase(KeyError):
    pass


def _is_playlist(path: Path) -> bool:
    if playlist_parts(path):
        return True
    if is_picture(path):
        return False
    with open_video(path) as (container, _):
        return container.format.name in ("concat", "dash", "hls", "imf")


@dataclasses.dataclass(frozen=True)
class LeftOut(Case):
    """Footage that makes no case, as when a part is missing. It is listed, so that it is seen."""

    reason: str = ""


class ListedCase:
    """`id` stays the same from one start to the next. `seconds` is None until it is measured."""

    def __init__(self, name: str, case: Case, uploaded: bool = False) -> None:
        self.name, self.case, self.path, self.uploaded = name, case, case.path, uploaded
        self.real_path = os.path.realpath(self.path)
        self.seconds: float | None = None
        self.version, self._stats = 0, self._stat()
        identity = whole_hash(case) if uploaded else repr(case.parts)
        self.id = hashlib.sha256(identity.encode()).hexdigest()[:16]

    def _stat(self) -> list[object]:
        """Cheaper than a `stamp`, since every poll asks it of every case."""
        try:
            return [(x.st_size, x.st_mtime_ns, x.st_ctime_ns) for x in map(os.stat, self.case)]
        except OSError:
            return []

    def was_rewritten(self) -> bool:
        """Whether its files have changed since the last call."""
        before, self._stats = self._stats, self._stat()
        return before != self._stats

    @property
    def footage(self) -> str:
        """Differs once `was_rewritten` has seen a change."""
        return digest(self._stats)[:8]

    def usable(self) -> Case:
        if isinstance(self.case, LeftOut):
            raise UserError(f"{self.case.reason} Then start the viewer again.")
        return self.case

    def content(self) -> str:
        """It ties corrections to their video."""
        return sampled_hash(self.case)

    def measure(self) -> float:
        self.seconds = Recording(self.usable()).info.duration_ms / 1000
        return self.seconds


class Catalogue:
    """It also counts changes, so that the page can ask only for the cases that have changed."""

    def __init__(self, cases: Mapping[str, Case], uploads: Path) -> None:
        listed = (ListedCase(name, case) for name, case in cases.items())
        self._cases, self._uploads = {each.id: each for each in listed}, uploads
        self._lock, self._adding = threading.Lock(), threading.Lock()
        self._start, self._version = uuid.uuid4().hex[:8], 0

    def __iter__(self) -> Iterator[ListedCase]:
        return iter(list(self._cases.values()))

    def __getitem__(self, case_id: str) -> ListedCase:
        if case_id not in self._cases:
            raise UnknownCase(case_id)
        return self._cases[case_id]

    def usable(self) -> list[ListedCase]:
        return [each for each in self if not isinstance(each.case, LeftOut)]

    def touch(self, case_id: str) -> None:
        """Call it after the change."""
        with self._lock:
            self._version += 1
            self._cases[case_id].version = self._version

    def changed_since(self, token: str) -> tuple[str, bool, list[ListedCase]]:
        """The next token, whether these are all the cases, and those that have changed."""
        start, _, version = token.partition("-")
        whole = start != self._start or not (version.isdecimal() and len(version) < 20)
        with self._lock:
            cases = [each for each in self if whole or each.version > int(version)]
            return f"{self._start}-{self._version}", whole, cases

    def without_temporary_paths(self, text: str) -> str:
        text = re.sub(rf"{re.escape(str(self._uploads))}.[0-9a-f]{{32}}.", "", text)
        return readable(text)

    def place_for_upload(self, name: str) -> Path:
        """In a folder of its own, so that it keeps its name."""
        folder = self._uploads / uuid.uuid4().hex
        folder.mkdir(parents=True)
        stem, suffix = os.path.splitext(unicodedata.normalize("NFC", name))  # noqa: PTH122
        return folder / (safe_name(stem) + (f".{safe_name(suffix[1:16])}" if suffix[1:] else ""))

    def add_upload(self, path: Path) -> ListedCase:
        """A file that is listed already gives that case, so that no operation is labelled twice."""
        if _is_playlist(path):  # It could name any file on this machine.
            raise UserError(f"{path.name} is a playlist. Name it in the command instead.")
        next(read_frames(path, [0]))  # A file that does not decode is refused now.
        new, size = ListedCase(path.name, as_case(path), uploaded=True), path.stat().st_size
        video = VideoId.of(path)
        with self._adding:
            for known in self.usable():
                if file_stamp(known.case)[0] == size and video.matches(
                    known.case, same_place=False
                ):
                    shutil.rmtree(path.parent)
                    return known
            taken = {known.name for known in self}
            numbered = (f"{path.stem} ({number}){path.suffix}" for number in itertools.count(2))
            new.name = next(n for n in itertools.chain([new.name], numbered) if n not in taken)
            new.measure()
            self._cases[new.id] = new
        self.touch(new.id)
        return new
