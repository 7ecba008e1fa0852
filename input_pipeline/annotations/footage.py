"""Finds the videos that labels name."""

import collections
import functools
import itertools
import os
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from input_pipeline.records.splits import some_of
from input_pipeline.records.writer import Skipped
from surgical_jax.errors import UserError
from surgical_jax.media.cases import Case, find_cases
from surgical_jax.media.cases.case import safe_name
from surgical_jax.media.cases.finding import FILES
from surgical_jax.media.cases.folders import case_or_path
from surgical_jax.media.images import IMAGE_SUFFIXES
from surgical_jax.media.sources import VIDEO_SUFFIXES
from surgical_jax.media.video import Recording, VideoInfo
from surgical_jax.storage.files import PathLike


def _name_key(name: str) -> str:
    """Without the extension. Uploads and other systems change case, spaces and accents."""
    stem, suffix = os.path.splitext(unicodedata.normalize("NFC", name).casefold())  # noqa: PTH122
    known = suffix in (*VIDEO_SUFFIXES, *IMAGE_SUFFIXES)
    return re.sub(r"[^\w.-]", "", re.sub(r"\s", "_", stem if known else stem + suffix))


def _shared_folders(recorded: PurePosixPath, path: Path) -> int:
    pairs = zip(reversed(recorded.parent.parts), reversed(path.parent.parts), strict=False)
    return sum(1 for _ in itertools.takewhile(lambda p: p[0].casefold() == p[1].casefold(), pairs))


class Footage:
    """The user's videos. `notes` and `skipped` gather what the user should hear about the labels.

    Args:
        folder: Where to look for videos. By default, the folder of the file that names them.
        label_fps: The rate at which labels count frames. By default, each video's own.
    """

    def __init__(
        self, folder: Path | None = None, label_fps: float | None = None, folder_fps: float = 1.0
    ) -> None:
        if folder and not folder.is_dir():
            raise UserError(f"--videos {folder} is not a folder.")
        if label_fps is not None and not 0.001 <= label_fps <= 10_000:
            raise UserError(f"--label_fps is {label_fps}. It must be 0.001 to 10000.")
        self.folder, self.label_fps, self.folder_fps = folder, label_fps, folder_fps
        self.notes: list[str] = []
        self.skipped: list[Skipped] = []
        self.info = functools.cache(self._probe)
        self._find = functools.cache(self._locate)
        self._index = functools.cache(self._files_under)
        self._faults: dict[Path, str] = {}
        self._found_for: dict[Path, PurePosixPath] = {}
        self.cases: list[Case] = []
        self._case_with: dict[Path, Case] = {}
        self._cases_named: dict[str, set[Case]] = collections.defaultdict(set)

    def group(self, cases: PathLike, labels: Path) -> None:
        """From now on, labels may name the cases that `find_cases` finds where the videos are."""
        if cases == FILES:
            return
        skipped: list[dict[str, str]] = []
        root = self.folder or (labels if labels.is_dir() else labels.parent)
        self.cases = find_cases(root, cases, skipped=skipped)
        self.skipped += [Skipped(each["source"], each["reason"]) for each in skipped]
        for case in self.cases:
            self._case_with |= {path.resolve(): case for path in (case.path, *case.parts)}
            for name in (case.name, *([case.folder.name] if case.folder else [])):
                self._cases_named[_name_key(name)].add(case)

    def case_with(self, video: Path) -> Case | None:
        """The case that has this path, or this part."""
        return self._case_with.get(video.resolve()) if self.cases else None

    def source(self, video: Path) -> Path | Case:
        """What to read for a path in the labels. A folder of videos is a case without `group`."""
        case = self.case_with(video)
        is_whole = case and len(case.parts) > 1 and case.path.resolve() == video.resolve()
        return case if case and is_whole else case_or_path(video)

    def recording(self, video: Path) -> Recording:
        return Recording(self.source(video), self.folder_fps)

    def _named_case(self, paths: Sequence[PurePosixPath]) -> Path | None:
        for path in paths:
            if path.is_absolute() and (case := self.case_with(Path(path))):
                return case.path
            for name in (safe_name(str(path)), path.name):
                found = self._cases_named.get(_name_key(name), set())
                if len(found) > 1:
                    names = some_of(sorted(case.name for case in found), 3)
                    raise UserError(f"The labels of {path} can be for {names}. Name one of those.")
                for case in found:
                    return case.path
        return None

    @staticmethod
    def _files_under(root: Path) -> dict[str, list[Path]]:
        files = collections.defaultdict(list)
        for folder, subfolders, names in os.walk(root):
            subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
            for name in sorted(names):
                if name.lower().endswith((*VIDEO_SUFFIXES, *IMAGE_SUFFIXES)):
                    files[_name_key(name)].append(Path(folder, name))
        return files

    def _search(self, recorded: PurePosixPath, root: Path, whole_path: bool) -> Path | None:
        picture = recorded.suffix.lower() in IMAGE_SUFFIXES
        ranks = {
            path: (_shared_folders(recorded, path), path.name.lower() == recorded.name.lower())
            for path in self._index(root).get(_name_key(recorded.name), ())
            if (path.suffix.lower() in IMAGE_SUFFIXES) == picture
            and not (whole_path and _shared_folders(recorded, path) < len(recorded.parent.parts))
        }
        top = max(ranks.values(), default=None)
        best = [path for path in ranks if ranks[path] == top]
        if len(best) > 1:
            raise UserError(
                f"The labels of {recorded.name} can be for {some_of(best, 3)}. Name the right "
                "folder with --videos, or give the videos distinct names."
            )
        for path in best:
            other = self._found_for.setdefault(path, recorded)
            if other.parent != recorded.parent and other.parent.name and recorded.parent.name:
                raise UserError(
                    f"The labels name both {other} and {recorded}, and only {path} is found. Put "
                    "each video in a folder named as it was when it was labelled."
                )
        return min(best, default=None)

    def find(self, names: Sequence[str], labels: Path, whole_path: bool = False) -> Path:
        """The video that the file `labels` knows by any of these paths, best first.

        Paths written on another machine rarely hold, so it is then sought by its name. With
        `whole_path`, the folders of a relative path must match too. The result may not exist.
        """
        return self._find(tuple(names), labels, whole_path)

    def files_named(self, name: str, root: Path) -> list[Path]:
        """The videos under `root` that have this name, however it is spelt."""
        found = self._index(root).get(_name_key(name), ())
        return [path for path in found if path.suffix.lower() in VIDEO_SUFFIXES]

    def _locate(self, names: Sequence[str], labels: Path, whole_path: bool) -> Path:
        root = self.folder or labels.parent
        paths = [PurePosixPath(re.sub(r"[\\\0]", "/", name)) for name in names if name.strip("./ ")]
        for path, folder in itertools.product(paths, (root, labels.parent)):
            if os.path.exists(folder / path):  # noqa: PTH110 (pathlib raises if it is too long)
                found = folder / path
                is_case_folder = self.cases and found.is_dir() and not self.case_with(found)
                return (self._named_case([path]) if is_case_folder else None) or found
        # A name with a suffix is a part's before it is a case's, as with op7.mp4 and op7_2.mp4.
        bare = [path for path in paths if path.suffix.lower() not in VIDEO_SUFFIXES]
        if self.cases and (case := self._named_case(bare)):
            return case
        for path in paths:
            elsewhere = re.match(r"/|[a-zA-Z]:/|\.\./", str(path))
            if video := self._search(path, root, whole_path and not elsewhere):
                return video
        if self.cases and (case := self._named_case(paths)):
            return case
        return root / (paths[0] if paths and whole_path else paths[0].name if paths else "?")

    def nothing_usable(self) -> UserError:
        reasons = "".join(f"\n  {each.reason}" for each in self.skipped[:5])
        return UserError(
            f"No labels could be used. If the videos are elsewhere, pass --videos.{reasons}"
        )

    def _probe(self, video: Path) -> VideoInfo | None:
        try:
            return self.recording(video).info
        except UserError as error:
            self._faults[video] = str(error)
            return None

    def require(self, video: Path) -> VideoInfo | None:
        """For labels that cannot be placed without the video. None, and it is listed as skipped."""
        if video not in self._faults and (info := self.info(video)):
            return info
        skipped = Skipped(str(video), self._faults[video])
        if skipped not in self.skipped:
            self.skipped.append(skipped)
        return None
