"""Finished work, kept under a hash of everything that it depends on."""

import dataclasses
import hashlib
import json
from pathlib import Path
from typing import Any

from surgical_jax.media.sources import hash_with_parts
from surgical_jax.storage.files import check_format_version, to_json, write_text

FORMAT_VERSION = 1


def digest(*parts: Any) -> str:
    """A hash of JSON values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


@dataclasses.dataclass(frozen=True)
class Cache:
    """One file for each entry, renamed into place: workers need no lock and a kill tears none."""

    folder: Path

    def path(self, stage: str, key: str, suffix: str = ".json") -> Path:
        return self.folder / stage / key[:2] / (key + suffix)

    def get(self, stage: str, key: str) -> Any:
        """The stored value, or None if it is missing or a power cut left it unreadable."""
        path = self.path(stage, key)
        try:
            entry = json.loads(path.read_bytes())
        except (FileNotFoundError, ValueError):
            return None
        check_format_version(entry, FORMAT_VERSION, path)
        return entry.get("value")

    def put(self, stage: str, key: str, value: Any) -> None:
        entry = {"format_version": FORMAT_VERSION, "value": value}
        write_text(self.path(stage, key), to_json(entry))

    def content_hash(self, file: Path) -> str:
        """The file's SHA-256. It is read again only when its path, size or times change.

        A playlist's also covers the files that it plays.
        """
        return hash_with_parts(file, self._file_hash)

    def _file_hash(self, file: Path) -> str:
        status = file.stat()
        key = digest(str(file), status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        content = self.get("hashes", key)
        if content is None:
            with file.open("rb") as stream:
                content = hashlib.file_digest(stream, "sha256").hexdigest()
            self.put("hashes", key, content)
        return content
