"""What each folder of an archive holds: videos, the frames of a video, or stills."""

import dataclasses
import functools
import re
from pathlib import Path

from surgical_jax.errors import UserError
from surgical_jax.media.cases.case import Case, safe_name
from surgical_jax.media.cases.order import in_order
from surgical_jax.media.frame_folders import frame_number
from surgical_jax.media.images import IMAGE_SUFFIXES
from surgical_jax.media.sources import VIDEO_SUFFIXES, walk
from surgical_jax.tables.quantities import counted

# Recorders save the surgeon's snapshots beside the videos. Frames are told from those by their
# names (000001, frame_1, video01_000025), or by being more than anyone takes by hand.
_FRAME_NAME = re.compile(r"\d{1,8}|.*frame[\W_]*\d+|.*\D00\d{3,}", re.IGNORECASE)
_MOST_STILLS = 200


@dataclasses.dataclass(frozen=True)
class Folder:
    """`names` are those of the files directly in it."""

    path: Path
    names: list[str]

    @classmethod
    def at(cls, path: Path) -> "Folder":
        """Empty if it is no folder, or cannot be read."""
        return cls(*next(walk(path), (path, [])))

    def _files(self, suffixes: tuple[str, ...]) -> list[Path]:
        shown = (name for name in self.names if not name.startswith("."))
        return [self.path / name for name in sorted(shown) if name.lower().endswith(suffixes)]

    @functools.cached_property
    def videos(self) -> list[Path]:
        return self._files(VIDEO_SUFFIXES)

    @functools.cached_property
    def pictures(self) -> list[Path]:
        """The numbered ones, without the videos' thumbnails."""
        stems = {stem for video in self.videos for stem in (video.stem, video.name)}
        found = self._files(IMAGE_SUFFIXES)
        return [p for p in found if p.stem not in stems and frame_number(p.name) is not None]

    @functools.cached_property
    def has_frames(self) -> bool:
        if self.path.name.casefold().startswith("thumb"):
            return False
        named = sum(bool(_FRAME_NAME.fullmatch(picture.stem)) for picture in self.pictures)
        return named > 1 or len(self.pictures) > _MOST_STILLS

    def describe_mixture(self) -> str:
        frames, videos = counted(len(self.pictures), "frame"), counted(len(self.videos), "video")
        return (
            f"{self.path} mixes {frames}, such as {self.pictures[0].name}, with {videos}, such as "
            f"{self.videos[0].name}."
        )

    def refuse_mixture(self) -> None:
        if self.videos and self.has_frames:
            raise UserError(
                f"{self.describe_mixture()} Move the frames to a folder of their own, or name the "
                "videos in a table for --cases."
            )

    def parts(self) -> list[Path]:
        """Its videos in order, or else itself, as a folder of frames."""
        self.refuse_mixture()
        return in_order(self.videos, self.pictures) or [self.path]


def case_or_path(path: Path) -> Case | Path:
    """A folder of videos as the case that they make up. Anything else stays as it is."""
    folder = Folder.at(path)
    if not folder.videos or folder.has_frames:
        return path
    return Case(safe_name(path.name), tuple(folder.parts()), path)
