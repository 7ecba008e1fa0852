"""Keeps each clip's frames, so that new captions or filters decode no video again."""

import contextlib
import dataclasses
import json
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from input_pipeline.clips.cutting import Span, extract_frames
from input_pipeline.clips.settings import ClipSettings
from surgical_jax.media.identity import whole_hash
from surgical_jax.media.images import Box
from surgical_jax.media.reader_version import READER_VERSION, was_misread
from surgical_jax.storage.cache import FORMAT_VERSION, Cache, digest
from surgical_jax.storage.files import check_format_version, whole_file


def _read(path: Path) -> list[bytes] | None:
    try:
        with zipfile.ZipFile(path) as archive:
            check_format_version(json.loads(archive.comment), FORMAT_VERSION, path)
            return [archive.read(name) for name in archive.namelist()]
    except (FileNotFoundError, zipfile.BadZipFile, json.JSONDecodeError):
        return None


def _write(path: Path, frames: Sequence[bytes]) -> None:
    with whole_file(path) as draft, zipfile.ZipFile(draft, "w") as archive:
        archive.comment = json.dumps({"format_version": FORMAT_VERSION}).encode()
        for index, frame in enumerate(frames):
            archive.writestr(f"{index:04}.jpg", frame)


def cached_frames(
    cache: Cache, video: Path, spans: Sequence[Span], settings: ClipSettings, crop: Box | None
) -> Iterator[list[bytes]]:
    """Like `extract_frames`, which it calls for the missing clips only, in one pass."""
    recipe: list[object] = [whole_hash(video, cache), dataclasses.asdict(settings), crop]
    recipe += [READER_VERSION] if was_misread(video) else []
    paths = {span: cache.path("frames", digest(recipe, span), ".zip") for span in spans}
    missing = [span for span in spans if not paths[span].exists()]
    with contextlib.closing(extract_frames(video, missing, settings, crop)) as decoded:  # type: ignore[type-var]
        for span in spans:
            frames = None if span in missing else _read(paths[span])
            if frames is None:
                damaged = span not in missing
                frames = next(extract_frames(video, [span], settings, crop) if damaged else decoded)
                _write(paths[span], frames)
            yield frames
