"""The folder that lists a library's videos and keeps their embeddings.

index.json is the list as it once stood, and changes.jsonl has a line for each change since, so that
adding a video writes little. embeddings/ has a file for each video.
"""

import contextlib
import dataclasses
import hashlib
import json
import math
import os
import secrets
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from surgical_jax.encoders.encoder import Encoder
from surgical_jax.encoders.encoding import Encoded
from surgical_jax.encoders.frames import Windows
from surgical_jax.errors import UserError
from surgical_jax.media.cases import Case
from surgical_jax.media.gaps import CUT_OFF, DAMAGED, gap_of
from surgical_jax.media.identity import is_untouched, sampled_hash, whole_hash
from surgical_jax.media.parts import PlacedFile
from surgical_jax.media.reader_version import READER_VERSION
from surgical_jax.storage.files import (
    LOCK_FILE,
    PathLike,
    check_format_version,
    exclusive,
    read_json,
    refuse_existing,
    to_json,
    whole_file,
    write_json,
    writing_to,
)
from surgical_jax.storage.permissions import note_source, protect
from surgical_jax.weights.named_models import is_a_place
from vidlpro_jax.inference.embedder import Embedder
from vidlpro_jax.inference.search.moments import search_windows

FORMAT_VERSION, EMBEDDINGS_VERSION = 2, 1
INDEX_FILE, CHANGES_FILE = "index.json", "changes.jsonl"
# What the index knows of each video. A line of changes.jsonl has one value for each.
_TABLES = ("videos", "stamps", "names", "parts")


@dataclasses.dataclass
class Index:
    """A library's videos, each by its absolute path, or by its `Case.path` if it has parts.

    Attributes:
        videos: The key of each one's embeddings.
        stamps: Each one's `stamp` from when it was indexed.
        names: Each one's `Case.name`.
        parts: For a case of several files, each one's path, start and end in milliseconds.
        groupings: The `--cases` of each indexed folder for which it was not "files".
        edition: Drawn whenever index.json is written. Changes to another edition are void.
        changes: How many have been recorded since then.
    """

    folder: Path
    model: str
    weights: str
    windows: Windows
    videos: dict[str, str]
    stamps: dict[str, list[int]] = dataclasses.field(default_factory=dict)
    names: dict[str, str] = dataclasses.field(default_factory=dict)
    parts: dict[str, list[list[Any]]] = dataclasses.field(default_factory=dict)
    groupings: dict[str, str] = dataclasses.field(default_factory=dict)
    edition: str = ""
    changes: int = 0

    def file_of(self, key: str) -> Path:
        return self.folder / "embeddings" / f"{Path(key).name}.npz"

    def spans_of(self, video: str) -> list[PlacedFile]:
        """Empty for a single file."""
        return [
            PlacedFile(Path(path), start, end) for path, start, end in self.parts.get(video, ())
        ]

    def case_of(self, video: str) -> Case:
        paths = tuple(span.path for span in self.spans_of(video)) or (Path(video),)
        return Case(self.names.get(video) or Path(video).stem, paths, Path(video))

    def is_untouched(self, case: Case) -> bool:
        """Whether it is listed, and has not been written to since. No video is read."""
        is_listed = str(case) in self.videos and case.parts == self.case_of(str(case)).parts
        return is_listed and is_untouched(case, self.stamps.get(str(case), ()))

    def key_of(self, model: Encoder, case: Case) -> str:
        """Names what its embeddings depend on, which does not include where it is."""

        def key(content: str) -> str:
            settings = list(model.preprocessing.to_dict().items())
            parts = model.fingerprint, settings, self.windows, content
            return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]

        if self.is_untouched(case):
            return self.videos[str(case)]
        earlier = key(sampled_hash(case))  # Earlier releases knew a video by that alone.
        return earlier if self.file_of(earlier).exists() else key(whole_hash(case))

    def read_embeddings(self, key: str) -> tuple[Encoded, int] | None:
        """With the version of the reader that made them. None if they are missing or damaged."""
        path = self.file_of(key)
        try:
            with path.open("rb") as file, np.load(file) as arrays:
                stored: dict[str, Any] = {"gaps": np.empty(0), "reader_version": 1, **arrays}
            blank, seen, step = stored["blank"], stored["vectors"], self.windows.step
            rows = np.full((math.ceil(len(blank) / step), seen.shape[1]), np.nan, seen.dtype)
            rows[np.unique(np.flatnonzero(~blank) // step)] = seen
            version, duration_ms = int(stored["format_version"]), int(stored["duration_ms"])
            gaps = [
                gap_of(a, b, CUT_OFF if cut else DAMAGED) for a, b, cut in stored["gaps"].tolist()
            ]
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
            return None
        check_format_version({"format_version": version}, EMBEDDINGS_VERSION, path)
        embedded = Encoded.of(self.windows, duration_ms, rows, blank, gaps)
        return embedded, int(stored["reader_version"])

    def best_score(self, key: str, query: np.ndarray) -> float:
        """Of any window, or infinite if the file is damaged.

        The vectors are mapped and not read, which saves the time of their checksum.
        """
        try:
            with self.file_of(key).open("rb") as file, zipfile.ZipFile(file) as archive:
                archive.open("vectors.npy").close()  # It leaves `file` at the entry's start.
                np.lib.format.read_magic(file)
                shape, _, kind = np.lib.format.read_array_header_1_0(file)
                vectors = np.memmap(file, kind, "r", file.tell(), shape)
            return float((vectors @ query).max(initial=-np.inf))
        except (OSError, ValueError, KeyError, zipfile.BadZipFile):
            return np.inf

    def write_embeddings(self, key: str, embedded: Encoded) -> None:
        gaps = [(1000 * x.start, 1000 * x.end, x.label == CUT_OFF) for x in embedded.gaps]
        with whole_file(self.file_of(key)) as draft, draft.open("wb") as file:
            np.savez(
                file,
                format_version=EMBEDDINGS_VERSION,
                duration_ms=round(1000 * embedded.vectors.edges[-1]),
                crop=np.array(embedded.crop or ()),
                blank=embedded.blank,
                vectors=embedded.vectors.values[embedded.vectors.known],
                gaps=np.rint(gaps).astype(np.int64),
                reader_version=READER_VERSION,
            )

    def save(self) -> None:
        """Writes the whole list."""
        self.edition, self.changes = secrets.token_hex(4), 0
        names = ("model", "weights", "edition", "groupings", *_TABLES)
        stored = {"windows": vars(self.windows)} | {name: getattr(self, name) for name in names}
        write_json(self.folder / INDEX_FILE, {"format_version": FORMAT_VERSION, **stored})
        (self.folder / CHANGES_FILE).unlink(missing_ok=True)

    def _apply(self, video: str, values: list[Any]) -> None:
        for table, value in zip(_TABLES, values, strict=True):
            if value is None:
                getattr(self, table).pop(video, None)
            else:
                getattr(self, table)[video] = value

    def record(
        self,
        video: str,
        key: str | None = None,
        stamp: list[int] | None = None,
        name: str | None = None,
        parts: list[list[Any]] | None = None,
    ) -> None:
        """Adds or changes a video, here and on disk. Without a key, it forgets the video."""
        values = [key, stamp, name, parts]
        if values == [getattr(self, table).get(video) for table in _TABLES]:
            return
        self._apply(video, values)
        if not self.edition:  # It is new, or from a release that kept no changes.
            self.save()
            return
        path = self.folder / CHANGES_FILE
        with writing_to(path), path.open("a+b") as file:
            protect(path)
            # A line that a kill left unfinished must not swallow this one.
            file.seek(max(file.seek(0, os.SEEK_END) - 1, 0))
            start = b"" if file.read(1) in (b"", b"\n") else b"\n"
            file.write(start + to_json([self.edition, video, *values]).encode() + b"\n")
        self.changes += 1

    def check_model(self, model: Encoder) -> None:
        if model.fingerprint != self.weights:
            raise UserError(
                f"{self.folder} was made by another model (weights {self.weights[:12]}, from "
                f"{self.model}). Name that one with --model, or index again with --overwrite."
            )


def _read_changes(path: Path) -> list[bytes]:
    try:
        return path.read_bytes().split(b"\n")
    except FileNotFoundError:
        return []
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error


def read_index(folder: PathLike) -> Index:
    """The index that `vidlpro index` wrote to `folder`."""
    folder, path = Path(folder), Path(folder) / INDEX_FILE
    if not path.is_file():
        raise UserError(
            f"{folder} is not an index. Make one: vidlpro index VIDEOS --model MODEL --out {folder}"
        )
    note_source(path)
    # The changes are read first: if an indexer rewrites the list meanwhile, that holds them all.
    changes, stored = _read_changes(folder / CHANGES_FILE), read_json(path)
    check_format_version(stored, FORMAT_VERSION, path)
    try:
        names = (*_TABLES[1:], "groupings")
        tables: dict[str, Any] = {name: dict(stored.get(name, {})) for name in names}
        head = stored["model"], stored["weights"], Windows(**stored["windows"])
        edition = stored.get("edition", "")
        index = Index(folder, *head, dict(stored["videos"]), edition=edition, **tables)
    except (KeyError, TypeError, ValueError) as error:
        raise UserError(f"{path} is damaged. Index the videos again with --overwrite.") from error
    for line in changes:
        # The next `index` finds the video of a line that was cut short, and lists it again.
        with contextlib.suppress(ValueError, TypeError):
            edition, video, *values = json.loads(line)
            if edition == index.edition and len(values) == len(_TABLES):
                index._apply(video, values)
                index.changes += 1
    return index


@contextlib.contextmanager
def only_indexer(folder: Path, overwrite: bool = False) -> Iterator[None]:
    """Waits for another command's turn to end. Open the index inside, to see what that added."""
    if folder.is_file():
        raise UserError(f"{folder} is a file. Name a folder for the index.")
    # A folder that holds the lock is, or is about to be, an index. Others may be the user's own.
    is_ours = (folder / INDEX_FILE).exists() or (folder / LOCK_FILE).exists()
    refuse_existing(folder, overwrite or is_ours)
    waiting = f"Another command is indexing into {folder}. Waiting for it."
    with writing_to(folder), exclusive(folder / LOCK_FILE, waiting, wait=True):
        yield


def open_index(
    folder: Path, model: Encoder, name: str, overwrite: bool = False, **options: Any
) -> Index:
    """The index in `folder`, or a new one. `options` are those of `search_windows`."""
    name = str(Path(name).resolve()) if Path(name).exists() and is_a_place(name) else name
    if overwrite or not (folder / INDEX_FILE).exists():
        refuse_existing(folder, overwrite)
        return Index(folder, name, model.fingerprint, search_windows(model, **options), {})
    index = read_index(folder)
    index.check_model(model)
    kept = index.windows.in_seconds()
    kept = kept if isinstance(model, Embedder) else {"step": kept["step"]}
    asked: dict[str, Any] = kept | {
        key: value for key, value in options.items() if value is not None
    }
    if search_windows(model, **asked) != index.windows:
        flags = " ".join(f"--{key} {value:g}" for key, value in kept.items())
        raise UserError(f"{folder} was made with {flags}. Keep those, or pass --overwrite.")
    # Without an edition, the whole list is written again, and so with the model's new place.
    return index if name == index.model else dataclasses.replace(index, model=name, edition="")
