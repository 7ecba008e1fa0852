"""Reads back what `vidlpro phases` wrote, for one operation or an archive. No model is needed."""

import dataclasses
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from surgical_jax.errors import UserError
from surgical_jax.media.cases import Case, as_case
from surgical_jax.media.gaps import Gap
from surgical_jax.media.parts import PartSpan
from surgical_jax.media.sources import VideoSource, sampled_hash
from surgical_jax.storage.files import PathLike, check_format_version, read_json
from vidlpro_jax.archive.ledger import ARCHIVE_FILE, Ledger, read_listing
from vidlpro_jax.inference.timeline import ARRAYS_FILE, FORMAT_VERSION, Timeline

# The keys of timeline.json that are not the timeline's settings.
_CONTENT = {"video", "segments", "parts", "look_ahead", "crop", "gaps", "prompts", "outside"}


def _damaged(path: Path) -> UserError:
    return UserError(f"{path} is missing or damaged. Remove {path.parent}, and run phases again.")


def read_description(folder: Path) -> dict[str, Any]:
    """The content of an operation's timeline.json."""
    try:
        stored = read_json(folder / "timeline.json")
    except UserError as error:
        raise _damaged(folder / "timeline.json") from error
    if not isinstance(stored, dict) or not all(map(stored.get, ("video", "segments", "prompts"))):
        raise _damaged(folder / "timeline.json")
    return stored


def _span_ms(span: dict[str, Any]) -> tuple[int, int]:
    return round(1000 * span["start"]), round(1000 * span["end"])


def read_timeline(folder: PathLike) -> Timeline:
    """The timeline that was written to an operation's folder, with every probability."""
    stored, path = read_description(Path(folder)), Path(folder) / ARRAYS_FILE
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
            check_format_version(
                {"format_version": int(arrays["format_version"])}, FORMAT_VERSION, path
            )
            edges, probabilities = arrays["edges"], arrays["probabilities"]
            names, columns = arrays["instrument_names"].tolist(), arrays["instruments"].T
    except UserError:
        raise
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise _damaged(path) from error
    return Timeline(
        video=Path(stored["video"]),
        prompts=stored["prompts"],
        edges=edges,
        probabilities=probabilities,
        look_ahead=stored["look_ahead"],
        crop=stored["crop"] and tuple(stored["crop"]),
        settings={key: value for key, value in stored.items() if key not in _CONTENT},
        instruments=dict(zip(names, columns, strict=True)),
        gaps=[Gap(*_span_ms(gap), gap["cut_off"]) for gap in stored["gaps"]],
        outside=[(each["start"], each["end"]) for each in stored.get("outside", ())],
        parts=[
            PartSpan(Path(part["file"]), *_span_ms(part), part["warning"] or "")
            for part in stored.get("parts", ())
        ],
    )


@dataclasses.dataclass(frozen=True)
class Archive:
    """An archive's folder as its last finished run left it.

    Attributes:
        command: The one that made it, such as "phases".
        settings: What its results depend on, such as the hash of the `weights` and the `step`.
        cases: Those that have results, by name.
        skipped: The `source` and `reason` of the others.
    """

    folder: Path
    command: str
    settings: dict[str, Any]
    cases: dict[str, Case]
    skipped: list[dict[str, str]]

    def folder_of(self, name: str) -> Path:
        if name not in self.cases:
            raise UserError(f"{self.folder} has no operation {name!r}.")
        return Ledger(self.folder).output_of(name)

    def timeline(self, name: str) -> Timeline:
        if self.command != "phases":
            raise UserError(f"{self.folder} has no timelines: `vidlpro {self.command}` made it.")
        return read_timeline(self.folder_of(name))

    def find(self, video: VideoSource) -> str | None:
        """The name of the results for this content, wherever it is now. None if there are none."""
        case, ledger = as_case(video), Ledger(self.folder)
        content = sampled_hash(case)
        likeliest_first = sorted(self.cases, key=lambda name: self.cases[name].parts != case.parts)
        receipts = filter(None, map(ledger.receipt, likeliest_first))
        return next((each.name for each in receipts if each.content == content), None)


def is_archive(folder: PathLike) -> bool:
    return (Path(folder) / ARCHIVE_FILE).is_file()


def read_archive(folder: PathLike) -> Archive:
    if not is_archive(folder):
        raise UserError(
            f"{folder} is not an archive. Make one: vidlpro phases FOLDER --model MODEL --out DIR"
        )
    stored = read_listing(Path(folder))
    cases = {each["name"]: Case(each["name"], tuple(each["parts"])) for each in stored["cases"]}
    return Archive(Path(folder), stored["command"], stored["settings"], cases, stored["skipped"])
