"""Finds PyTorch checkpoints by hub name or folder, and reads their tensors one at a time."""

import functools
import json
import math
import pickle
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
import safetensors

from surgical_jax import buckets
from surgical_jax.errors import UserError, import_extra
from surgical_jax.files import PathLike, read_json

_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_FLOATS: dict[str, Any] = {"F32": "<f4", "F16": "<f2", "BF16": ml_dtypes.bfloat16}
_ALIGNMENT = 64  # On a CPU, JAX takes an array that starts at such an address without a copy.


class StoredTensor(NamedTuple):
    shape: tuple[int, ...]
    read: Callable[[], np.ndarray]


def find_file(source: PathLike, name: str) -> Path | None:
    """A file of a folder, a bucket or a hub repository, or None if it has no such file."""
    if buckets.is_bucket(source):
        return _bucket_file(str(source), name)
    folder = Path(source).expanduser()
    if folder.is_dir():
        return folder / name if (folder / name).is_file() else None
    if folder.is_file():
        raise UserError(f"{source} is a file. Name the folder that holds it and its config.json.")
    # A mistyped local path must not be sent to the hub.
    beside_local = len(folder.parts) > 1 and folder.parent.is_dir()
    if beside_local or not _HUB_NAME.fullmatch(str(source)):
        raise UserError(f"The folder {source} does not exist.")
    return _hub_file(str(source), name)


@functools.cache
def _bucket_file(url: str, name: str) -> Path | None:
    """Fetched once in each process, since what a bucket holds can change."""
    return buckets.download(url, name, buckets.local_folder(url))


def _hub_file(repository: str, name: str) -> Path | None:
    import huggingface_hub as hub

    cached = hub.try_to_load_from_cache(repository, name)
    if cached is not None:
        return Path(cached) if isinstance(cached, str) else None
    try:
        return Path(str(hub.hf_hub_download(repository, name)))
    except hub.errors.RemoteEntryNotFoundError:
        return None
    except Exception as error:  # The hub client's network errors share no base class.
        reason = str(error).strip().partition("\n")[0]
        raise UserError(
            f"{repository} is not a folder, and its {name} could not be fetched from the Hugging "
            f"Face hub ({reason}). Check the name, or download the model and give its folder."
        ) from error


def require_file(source: PathLike, name: str) -> Path:
    path = find_file(source, name)
    if path is None:
        raise UserError(f"{source} has no {name}.")
    return path


def read_config(source: PathLike) -> dict[str, Any]:
    return read_json(require_file(source, "config.json"))


def _read_aligned(path: Path, offset: int, shape: list[int], dtype: np.dtype) -> np.ndarray:
    size = math.prod(shape) * dtype.itemsize
    room = np.empty(size + _ALIGNMENT, np.uint8)
    data = room[-room.ctypes.data % _ALIGNMENT :][:size]
    with path.open("rb") as file:
        file.seek(offset)
        if file.readinto(data.data) != size:
            raise UserError(f"{path} was cut short while it was being read. Copy it again.")
    return data.view(dtype).reshape(shape)


def open_safetensors(path: Path) -> dict[str, StoredTensor]:
    def read(name: str) -> np.ndarray:
        entry = header[name]
        if dtype := _FLOATS.get(entry["dtype"]):
            offset = start + entry["data_offsets"][0]
            return _read_aligned(path, offset, entry["shape"], np.dtype(dtype))
        with safetensors.safe_open(path, "numpy") as file:
            return file.get_tensor(name)

    try:
        # The library checks the header against the file.
        with safetensors.safe_open(path, "numpy") as checked, path.open("rb") as file:
            names = checked.keys()
            header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
            start = file.tell()
    except safetensors.SafetensorError as error:
        raise UserError(f"{path} is cut short or damaged ({error}). Copy it again.") from error
    return {
        name: StoredTensor(tuple(header[name]["shape"]), functools.partial(read, name))
        for name in names
    }


def _open_pickle(path: Path) -> dict[str, StoredTensor]:
    torch = import_extra("torch", "torch")
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise UserError(
            f"{path} holds more than tensors, and loading it could run code, so it was refused. "
            "Ask its author for a safetensors file."
        ) from error
    except (RuntimeError, EOFError, OSError) as error:
        raise UserError(f"{path} is cut short or damaged. Copy it again.") from error
    if not isinstance(state, dict) or not all(map(torch.is_tensor, state.values())):
        raise UserError(f"{path} is not a plain dictionary of tensors, as save_pretrained writes.")

    def read(name: str) -> np.ndarray:
        return state[name].detach().float().numpy()

    return {
        name: StoredTensor(tuple(tensor.shape), functools.partial(read, name))
        for name, tensor in state.items()
    }


def open_tensors(source: PathLike) -> dict[str, StoredTensor]:
    """Every tensor of a checkpoint, sharded or not, under its name on disk."""
    formats = {"model.safetensors": open_safetensors, "pytorch_model.bin": _open_pickle}
    for name, open_file in formats.items():
        if path := find_file(source, name):
            return open_file(path)
        if index := find_file(source, f"{name}.index.json"):
            tensors = {}
            for shard in sorted(set(read_json(index).get("weight_map", {}).values())):
                tensors.update(open_file(require_file(source, Path(shard).name)))
            return tensors
    raise UserError(f"{source} has neither {' nor '.join(formats)}, whole or in shards.")
