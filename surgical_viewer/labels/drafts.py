"""A file for each case with its latest corrections, whether or not it has been reviewed."""

import contextlib
import hashlib
import os
from pathlib import Path

from surgical_jax.errors import UserError
from surgical_jax.files import check_format_version, read_json, write_json
from surgical_jax.media.cases.case import safe_name
from surgical_viewer.labels.corrections import Corrections, Stretch
from surgical_viewer.labels.table import LabelledCase

FORMAT_VERSION = 1


def _read_draft(path: Path) -> LabelledCase:
    stored = read_json(path)
    check_format_version(stored, FORMAT_VERSION, path)
    try:
        stretches = tuple(Stretch(float(a), float(b), str(c)) for a, b, c in stored["segments"])
        return LabelledCase(str(stored["video"]), Corrections(stretches), str(stored["content"]))
    except (KeyError, TypeError, ValueError) as error:
        raise UserError(f"{path} is damaged. Restore it from a copy, or delete it.") from error


class Drafts:
    """`cases` is by each video's real path, as of the last `refresh`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._files: dict[str, tuple[object, str, LabelledCase]] = {}  # Stamp, key and content.
        self.cases: dict[str, LabelledCase] = {}

    def _stamps(self) -> dict[str, object]:
        stamps: dict[str, object] = {}
        for name in sorted(os.listdir(self._folder)) if self._folder.is_dir() else ():  # noqa: PTH208
            if name.endswith(".json") and not name.startswith("."):
                with contextlib.suppress(FileNotFoundError):  # Another viewer has just removed it.
                    stat = (self._folder / name).stat()
                    stamps[name] = stat.st_ino, stat.st_size, stat.st_mtime_ns
        return stamps

    def refresh(self, distrusted: str | None = None) -> bool:
        """Whether any has changed. A `distrusted` key is read whatever its file's stamp says."""
        files = {}
        for name, stamp in self._stamps().items():
            known = self._files.get(name)
            if known is None or known[0] != stamp or known[1] == distrusted:
                case = _read_draft(self._folder / name)
                known = stamp, os.path.realpath(self._folder.parent / case.video), case
            files[name] = known
        changed, self._files = files != self._files, files
        if changed:
            self.cases = {key: case for _, key, case in files.values()}
        return changed

    def replace(self, key: str | None, case: LabelledCase | None) -> None:
        """Writes `case`, if there is one, in place of the draft for `key`, if there is one."""
        name = None
        if case:
            place = hashlib.sha256(case.video.encode()).hexdigest()[:8]
            name = f"{safe_name(Path(case.video).name)}-{place}.json"
            stored = {"video": case.video, "content": case.content}
            # With no "start" or "label" in it, `vidlpro prepare` does not take it for a table.
            stored |= {"segments": case.corrections.stretches}  # type: ignore[dict-item]
            write_json(self._folder / name, {"format_version": FORMAT_VERSION, **stored})
        for other, (_, its_key, _) in self._files.items():
            if its_key == key and other != name:
                (self._folder / other).unlink(missing_ok=True)
