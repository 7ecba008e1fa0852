"""Finds PyTorch checkpoints by hub name or folder, and reads their tensors one at a time."""

import functools
import re
from pathlib import Path
from typing import Any

from surgical_jax.errors import UserError
from surgical_jax.storage import buckets
from surgical_jax.storage.files import PathLike, read_json
from surgical_jax.weights import hub
from surgical_jax.weights.stored_tensors import StoredTensor, open_safetensors
from surgical_jax.weights.torch_files import open_torch_file

_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")
_WHOLE_OR_SHARDED = tuple(name + end for name in WEIGHT_FILES for end in ("", ".index.json"))


def _is_hub_name(source: PathLike) -> bool:
    folder = Path(source).expanduser()
    # A mistyped local path must not be sent to the hub.
    beside_local = len(folder.parts) > 1 and folder.parent.is_dir()
    return bool(_HUB_NAME.fullmatch(str(source))) and not (folder.exists() or beside_local)


def find_file(source: PathLike, name: str) -> Path | None:
    """A file of a folder, a bucket or a hub repository, or None if it has no such file."""
    if buckets.is_bucket(source):
        return _bucket_file(str(source), name)
    if _is_hub_name(source):
        return hub.fetch_file(str(source), name, _WHOLE_OR_SHARDED)
    folder = Path(source).expanduser()
    if folder.is_file():
        raise UserError(f"{source} is a file. Name the folder that holds it and its config.json.")
    if not folder.is_dir():
        raise UserError(f"The folder {source} does not exist.")
    return folder / name if (folder / name).is_file() else None


@functools.cache
def _bucket_file(url: str, name: str) -> Path | None:
    """Fetched once in each process, since what a bucket holds can change."""
    return buckets.download(url, name, buckets.local_folder(url))


def require_file(source: PathLike, name: str) -> Path:
    path = find_file(source, name)
    if path is None:
        raise UserError(f"{source} has no {name}.")
    return path


def read_config(source: PathLike) -> dict[str, Any]:
    return read_json(require_file(source, "config.json"))


def _open_shards(source: PathLike, index: Path) -> dict[str, StoredTensor]:
    tensors = {}
    for shard in sorted(set(read_json(index).get("weight_map", {}).values())):
        tensors.update(_open_file(require_file(source, Path(shard).name)))
    return tensors


def _open_file(path: Path) -> dict[str, StoredTensor]:
    return open_safetensors(path) if path.suffix == ".safetensors" else open_torch_file(path)


def _cached_weights(source: PathLike) -> list[str]:
    names = _WHOLE_OR_SHARDED if _is_hub_name(source) else ()
    return [name for name in names if hub.cached_file(str(source), name)]


def _no_weights(source: PathLike) -> UserError:
    return UserError(f"{source} has neither {' nor '.join(WEIGHT_FILES)}, whole or in shards.")


def open_tensors(source: PathLike) -> dict[str, StoredTensor]:
    """Every tensor of a checkpoint, sharded or not, under its name on disk.

    Args:
        source: A hub name, folder or bucket in transformers' layout, or one local file:
            safetensors, what `torch.save` wrote, or the index of a set of shards.
    """
    if not buckets.is_bucket(source) and (file := Path(source).expanduser()).is_file():
        return _open_shards(file.parent, file) if file.suffix == ".json" else _open_file(file)
    # One format is enough: with the other in the cache, safetensors are not downloaded as well.
    for name in (*_cached_weights(source), *_WHOLE_OR_SHARDED):
        if path := find_file(source, name):
            return _open_shards(source, path) if path.suffix == ".json" else _open_file(path)
    raise _no_weights(source)


def needs_download(source: PathLike) -> bool:
    """Whether a checkpoint's weights are on the hub but not yet in the cache. It fetches none."""
    if not _is_hub_name(source) or _cached_weights(source):
        return False
    if not any(hub.has_file(str(source), name) for name in _WHOLE_OR_SHARDED):
        raise _no_weights(source)
    return True
