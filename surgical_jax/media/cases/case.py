"""One operation's footage: a file, a folder of frames, or consecutive files."""

import dataclasses
import os
import re
from collections.abc import Iterator
from pathlib import Path

from surgical_jax.errors import UserError
from surgical_jax.media.parts import locate
from surgical_jax.media.sources import VideoSource, parts_of
from surgical_jax.media.video import Recording
from surgical_jax.tables.quantities import clock_time

# File systems allow 255 bytes, and outputs add a suffix or a draft's mark to the name.
_LONGEST_NAME_BYTES = 160


@dataclasses.dataclass(frozen=True)
class Case:
    """Several files that are read as one recording. It stands wherever a video's path does.

    Args:
        name: What the operation is called.
        parts: Its files, in the order in which they play.
        folder: Set where the parts are all the videos of one folder.
    """

    name: str
    parts: tuple[Path, ...]
    folder: Path | None = dataclasses.field(default=None, compare=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "parts", tuple(part.absolute() for part in parts_of(self.parts)))

    def __iter__(self) -> Iterator[Path]:
        return iter(self.parts)

    def __str__(self) -> str:
        return str(self.path)

    @property
    def path(self) -> Path:
        """What results call the case: its only part, its folder, or its name beside its parts."""
        if len(self.parts) == 1:
            return self.parts[0]
        return self.folder or self.parts[0].parent / safe_name(self.name)

    def locate(self, seconds: float, folder_fps: float = 1.0) -> tuple[Path, float]:
        """The file that is playing at a time in the case, and the seconds within that file.

        Args:
            seconds: The time from the start of the first part.
            folder_fps: Pictures a second, for a part that is a folder of frames.
        """
        spans = Recording(self, folder_fps).spans
        if not 0 <= seconds <= spans[-1].end_ms / 1000:
            raise UserError(
                f"{self} lasts {clock_time(spans[-1].end_ms)}, so it has no time {seconds:g} s."
            )
        return locate(spans, seconds)


def safe_name(text: str) -> str:
    """A name that any system takes for one file or folder, and that is not hidden."""
    name = re.sub(r'[\\/:*?"<>|\x00-\x1f]', "_", text).encode(errors="replace")
    return name[:_LONGEST_NAME_BYTES].decode(errors="ignore").replace("?", "_").strip(". ") or "_"


def as_case(source: VideoSource) -> Case:
    """A Case from a path, or from a list of consecutive files, named by what their names share."""
    if isinstance(source, Case):
        return source
    parts = tuple(part.absolute() for part in parts_of(source))
    if len(parts) == 1:
        return Case(parts[0].name if parts[0].is_dir() else parts[0].stem, parts)
    shared = os.path.commonprefix([part.stem for part in parts])  # noqa: RUF071
    # The shared start can end inside the part's number, as with op7_01 and op7_02.
    name = re.sub(r"[\W_]*(part)?[\W_]*$", "", shared.rstrip("0123456789"), flags=re.IGNORECASE)
    return Case(name or parts[0].parent.name, parts)
