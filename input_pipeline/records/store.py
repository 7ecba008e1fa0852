"""Reads a records folder: a TFDS dataset in ArrayRecord format, described by records.json.

`input_pipeline.records.writer` writes one. Beside each split's shards lies a small file of the same
records without their pictures, so that labels and texts are read without touching a frame.
"""

import bisect
import dataclasses
import functools
import itertools
import json
import operator
import threading
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from array_record.python.array_record_module import ArrayRecordReader

from surgical_jax.errors import UserError
from surgical_jax.storage import buckets
from surgical_jax.storage.files import PathLike, check_format_version, read_json
from surgical_jax.storage.permissions import note_source

FORMAT_VERSION = 1
INFO_FILE = "records.json"
UNFINISHED_FOLDER = ".unfinished"
_COMMANDS = {"clips": "vidlpro prepare", "questions": "pitvqa prepare"}

Record = dict[str, Any]
# Field name -> "text", "int", "bytes", or a list of those: "text[]", "int[]", "bytes[]".
Fields = Mapping[str, str]


@dataclasses.dataclass(frozen=True)
class RecordsInfo:
    """The content of records.json. Only splits that hold records are listed."""

    kind: str
    fields: dict[str, str]
    fingerprint: str
    shard_lengths: dict[str, list[int]]
    operations: dict[str, list[str]]
    synthetic: bool
    settings: dict[str, Any]
    extra: dict[str, Any]
    skipped: list[dict[str, str]]
    plan: str

    @property
    def counts(self) -> dict[str, int]:
        return {split: sum(lengths) for split, lengths in self.shard_lengths.items()}

    def footage(self, operations: Iterable[str]) -> dict[str, list[str]]:
        """The marks of these operations. Records of earlier releases have none."""
        return {name: self.extra.get("footage", {}).get(name, []) for name in operations}


def _info_file(path: PathLike, kind: str) -> Path:
    if buckets.is_bucket(path):
        if found := buckets.download(str(path), INFO_FILE, buckets.local_folder(str(path))):
            return found
        raise UserError(f"{path} has no {INFO_FILE}. Copy a whole records folder there.")
    path = Path(path)
    if (path / INFO_FILE).is_file():
        for file in (path / INFO_FILE, *path.glob("*.array_record-00000-*")):
            note_source(file)
        return path / INFO_FILE
    if (path / UNFINISHED_FOLDER).is_dir():
        raise UserError(
            f"The records in {path} are unfinished. Run the command that was writing them "
            "again: it resumes."
        )
    cause = "holds no records" if path.exists() else "does not exist"
    source = path if path.is_file() else "SOURCE"
    raise UserError(
        f"{path} {cause}. Make records with `{_COMMANDS[kind]} {source} --out DIR`, then name DIR."
    )


def read_info(path: PathLike, kind: str) -> RecordsInfo:
    """`path` is a folder or a gs:// address, and `kind` is "clips" or "questions"."""
    stored, name = read_json(_info_file(path, kind)), f"{path}/{INFO_FILE}"
    check_format_version(stored, FORMAT_VERSION, name)
    try:
        info = RecordsInfo(**{f.name: stored[f.name] for f in dataclasses.fields(RecordsInfo)})
    except KeyError as error:
        raise UserError(f"{name} lacks {error}. Prepare the records again.") from error
    if info.kind != kind:
        raise UserError(
            f"{path} holds {info.kind}, and this needs {kind}. Make them with `{_COMMANDS[kind]}`."
        )
    return info


def shard_name(kind: str, split: str, index: int, count: int) -> str:
    return f"{kind}-{split}.array_record-{index:05}-of-{count:05}"


def texts_name(kind: str, split: str) -> str:
    return f"{kind}-{split}.texts"


def _example_class() -> Any:
    from tensorflow_datasets.proto import tf_example_pb2

    return tf_example_pb2.Example


def serialize(record: Record, fields: Fields) -> bytes:
    """As a tf.train.Example, which is what TFDS stores."""
    example = _example_class()()
    for name, kind in fields.items():
        values = record[name] if kind.endswith("[]") else [record[name]]
        feature = example.features.feature[name]
        if kind.startswith("text"):
            values = [value.encode(errors="replace") for value in values]
        (feature.int64_list if kind.startswith("int") else feature.bytes_list).value.extend(values)
    return example.SerializeToString(deterministic=True)


def parse(data: bytes, fields: Fields) -> Record:
    features = _example_class().FromString(data).features.feature
    record = {}
    for name, kind in fields.items():
        feature = features[name]
        values = list((feature.int64_list if kind.startswith("int") else feature.bytes_list).value)
        if kind.startswith("text"):
            values = [value.decode() for value in values]
        record[name] = values if kind.endswith("[]") else values[0]
    return record


# The fingerprint is part of the key because a folder can be prepared again under the same name.
@functools.lru_cache(maxsize=128)
def _open(path: Path, fingerprint: str) -> tuple[Any, threading.Lock]:
    options = "readahead_buffer_size:0,max_parallelism:0"
    return ArrayRecordReader(str(path), options, file_reader_buffer_size=1 << 15), threading.Lock()


class Records:
    """One split, by index. It holds no open file, so it can be sent to worker processes.

    From a bucket, each shard is copied to the cache folder when it is first read.
    """

    def __init__(self, path: PathLike, kind: str, split: str) -> None:
        self.path, self.split, self.info = Path(path).absolute(), split, read_info(path, kind)
        self._bucket = str(path) if buckets.is_bucket(path) else None
        if self._bucket:
            self.path = buckets.local_folder(self._bucket) / Path(self.info.fingerprint).name
        if split not in self.info.shard_lengths:
            raise UserError(
                f"{path} has no {split} split. It has: {', '.join(self.info.shard_lengths)}."
            )
        self._ends = list(itertools.accumulate(self.info.shard_lengths[split]))

    def __len__(self) -> int:
        return self._ends[-1]

    def __getitem__(self, index: int) -> Record:
        index = range(len(self))[operator.index(index)]
        shard = bisect.bisect_right(self._ends, index)
        name = shard_name(self.info.kind, self.split, shard, len(self._ends))
        position = index - (self._ends[shard - 1] if shard else 0)
        return parse(self._read(name, position, position + 1)[0], self.info.fields)

    def without_pictures(self, index: int) -> Record:
        """The record less its `bytes` fields, at a fraction of the cost."""
        index = range(len(self))[operator.index(index)]
        return json.loads(self._read(texts_name(self.info.kind, self.split), index, index + 1)[0])

    def scan(self) -> Iterator[Record]:
        """Every record in order, less its `bytes` fields."""
        name = texts_name(self.info.kind, self.split)
        for start in range(0, len(self), 1024):
            yield from map(json.loads, self._read(name, start, min(start + 1024, len(self))))

    def _read(self, name: str, start: int, stop: int) -> list[bytes]:
        to_fetch = self._bucket and not (self.path / name).exists()
        if to_fetch and not buckets.download(str(self._bucket), name, self.path):
            raise UserError(f"{self._bucket} lacks {name}. Copy the whole records folder there.")
        try:
            reader, lock = _open(self.path / name, self.info.fingerprint)
            with lock:
                found = reader.read(list(range(start, stop)))
        except (RuntimeError, IndexError) as error:
            raise self._damaged(name, error) from error
        # A file that was cut short after it was opened gives fewer records, and no error.
        if len(found) < stop - start or not all(found):
            raise self._damaged(name, "it was cut short while in use")
        return found

    def _damaged(self, name: str, cause: object) -> UserError:
        _open.cache_clear()  # A reader that has failed once would not see the repaired file.
        return UserError(
            f"{self.path / name} is missing or damaged ({cause}). Copy the whole records "
            "folder again, or prepare it again with --overwrite."
        )
