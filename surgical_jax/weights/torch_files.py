"""Opens what `torch.save` wrote, without PyTorch, and reads its tensors one at a time.

Since PyTorch 1.6 such a file is a zip of one pickle and the raw storages. Before, it was five
pickles in a row and then the storages, each after its length.

Nothing that a pickle names is imported or called: every name is answered with something defined
here. Tensors become descriptions of where their numbers lie, dictionaries stay dictionaries, and
all else becomes a placeholder.
"""

import functools
import os
import pickle
import struct
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import ml_dtypes
import numpy as np

from surgical_jax.errors import UserError
from surgical_jax.weights.stored_tensors import StoredTensor, read_aligned

_STORAGE_DTYPES: dict[str, Any] = {
    "DoubleStorage": np.float64,
    "FloatStorage": np.float32,
    "HalfStorage": np.float16,
    "BFloat16Storage": ml_dtypes.bfloat16,
    "LongStorage": np.int64,
    "IntStorage": np.int32,
    "ShortStorage": np.int16,
    "CharStorage": np.int8,
    "ByteStorage": np.uint8,
    "BoolStorage": np.bool_,
    "ComplexFloatStorage": np.complex64,
    "ComplexDoubleStorage": np.complex128,
}
# What training scripts save beside the weights: settings, scores and random states. Unpickling
# these would be a call, so they are listed, to tell them from code. They are not called either.
_PLAIN_DATA = {
    "_codecs": {"encode"},
    "builtins": {"bytearray", "bytes", "complex", "frozenset", "range", "set", "slice"},
    "collections": {"Counter", "defaultdict", "deque"},
    "copyreg": {"_reconstructor"},
    "datetime": {"date", "datetime", "timedelta", "timezone"},
    "numpy": {"dtype"},
    "numpy._core.multiarray": {"_reconstruct", "scalar"},
    "numpy._core.numeric": {"_frombuffer"},
    "pathlib": {"Path", "PosixPath", "PurePosixPath", "PureWindowsPath", "WindowsPath"},
    "torch": {"Size", "device"},
    "types": {"SimpleNamespace"},
}
_OTHER_SPELLINGS = {
    "__builtin__": "builtins",
    "copy_reg": "copyreg",
    "numpy.core.multiarray": "numpy._core.multiarray",
    "numpy.core.numeric": "numpy._core.numeric",
    "pathlib._local": "pathlib",
    "torch.cuda": "torch",
}


class CarriesCodeError(Exception):
    """The pickle asks for a call. The message is the name of what it would call."""


class Storage(NamedTuple):
    """A flat run of numbers in the file, which several tensors may share."""

    key: str
    dtype: np.dtype
    length: int
    start: int = 0  # Before PyTorch 0.4.1, a storage could be a slice of another.


class TensorView(NamedTuple):
    """Which numbers of a storage make up a tensor. The offset and strides count numbers."""

    storage: Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _Dictionary(dict[Any, Any]):
    def __setstate__(self, state: object) -> None:
        """Drops the version numbers that a state dict carries as an attribute."""


class _Placeholder:
    """Stands in for an object that is not built, and drops all that the pickle puts into it."""

    def __new__(cls, *args: object, **kwargs: object) -> "_Placeholder":
        return object.__new__(_Placeholder)

    def _drop(self, *args: object) -> None:
        pass

    __setstate__ = __setitem__ = append = extend = add = _drop


class _RefusesCalls(type):
    """Pickle makes an ordinary object with `__new__`, and runs code with a call."""

    def __call__(cls, *args: object, **kwargs: object) -> None:
        raise CarriesCodeError(cls.__name__)


def _tensor(
    storage: Storage, offset: int, shape: tuple[int, ...], strides: tuple[int, ...], *rest: object
) -> TensorView:
    # After the gradient flag and the hooks may come a note that the numbers await a sign change.
    if any(rest[2:]):
        raise ValueError("a tensor was saved as a negated or conjugated view")
    return TensorView(storage, offset, tuple(shape), tuple(strides))


_BUILDERS: dict[str, Callable[..., object]] = {
    "collections.OrderedDict": _Dictionary,
    "torch._utils._rebuild_tensor": _tensor,
    "torch._utils._rebuild_tensor_v2": _tensor,
    "torch._utils._rebuild_parameter": lambda tensor, *rest: tensor,
    "torch._utils._rebuild_parameter_with_state": lambda tensor, *rest: tensor,
    "torch._tensor._rebuild_from_type_v2": lambda build, kind, args, state: build(*args),
}


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes]) -> None:
        # Python 2 saved raw bytes as text.
        super().__init__(file, encoding="utf-8", errors="replace")
        self.storages: dict[str, Storage] = {}

    def find_class(self, module: str, name: str) -> Any:
        module = _OTHER_SPELLINGS.get(module, module)
        if module == "torch" and name in _STORAGE_DTYPES:
            return name
        # A pickle can set attributes on what it is given, so it gets a new object each time.
        if build := _BUILDERS.get(f"{module}.{name}"):
            return lambda *args: build(*args)
        if name in _PLAIN_DATA.get(module, ()):
            return type(name, (_Placeholder,), {})
        return _RefusesCalls(f"{module}.{name}", (_Placeholder,), {})

    def persistent_load(self, saved: Any) -> Any:
        if saved[0] == "module":  # The older format keeps a layer's source text with its class.
            return saved[1]
        _, kind, key, _device, length, *view = saved
        if kind not in _STORAGE_DTYPES:
            raise ValueError("it holds 8-bit floats, quantised tensors or another unusual type")
        storage = Storage(str(key), np.dtype(_STORAGE_DTYPES[kind]), int(length))
        storage = self.storages.setdefault(storage.key, storage)
        return storage._replace(start=int(view[0][1])) if any(view) else storage


def unpickle(file: IO[bytes]) -> tuple[Any, dict[str, Storage]]:
    """The next pickle in the file, and the storages that it refers to, by key."""
    unpickler = _Unpickler(file)
    return unpickler.load(), unpickler.storages


_OLDER_FORMAT_MAGIC = 0x1950A86A20F9469CFC6C
_MAX_ENTRIES = 1_000_000  # The largest real checkpoints have a tenth as many.

Extents = dict[str, tuple[int, int]]  # Each storage's first byte in the file, and its size.


def _first_byte(file: IO[bytes], member: zipfile.ZipInfo) -> int:
    """PyTorch pads each member's own header, and the zip's directory does not say by how much."""
    file.seek(member.header_offset + 26)
    name_size, padding = struct.unpack("<HH", file.read(4))
    return file.tell() + name_size + padding


def _read_zip(file: IO[bytes]) -> tuple[Any, Extents]:
    with zipfile.ZipFile(file) as archive:
        members = {member.filename.partition("/")[2]: member for member in archive.infolist()}
        if "constants.pkl" in members:
            raise CarriesCodeError("a TorchScript program")
        if "data.pkl" not in members or any(m.compress_type for m in members.values()):
            raise ValueError("it is a zip, but not as torch.save writes them")
        if "byteorder" in members and archive.read(members["byteorder"]) != b"little":
            raise ValueError("its numbers are big-endian")
        with archive.open(members["data.pkl"]) as pickled:
            saved, storages = unpickle(pickled)
    stored = {key: members[f"data/{key}"] for key in storages}
    return saved, {key: (_first_byte(file, m), m.file_size) for key, m in stored.items()}


def _read_older_format(file: IO[bytes]) -> tuple[Any, Extents]:
    if unpickle(file)[0] != _OLDER_FORMAT_MAGIC:
        raise ValueError("it is a pickle, but torch.save did not write it")
    unpickle(file)  # The format's version, which never changed.
    unpickle(file)  # Notes on the machine that saved it.
    saved, storages = unpickle(file)
    extents = {}
    for key in unpickle(file)[0]:
        (length,) = struct.unpack("<q", file.read(8))
        if length != storages[key].length:
            raise ValueError(f"storage {key} has the wrong length")
        extents[key] = file.tell(), length * storages[key].dtype.itemsize
        file.seek(extents[key][1], os.SEEK_CUR)
    return saved, extents


def _named_views(saved: Any) -> Iterator[tuple[str, TensorView]]:
    """The tensors in nested dictionaries. An optimizer numbers its own, so they are left out."""
    waiting = [("", saved)] if isinstance(saved, dict) else []
    entries = 0
    for prefix, dictionary in waiting:
        entries += len(dictionary)
        if entries > _MAX_ENTRIES or prefix.count(".") > 100:
            raise ValueError(f"it has over {_MAX_ENTRIES:,} entries, or 100 levels of them")
        for key, value in dictionary.items():
            if isinstance(key, str) and isinstance(value, TensorView):
                yield prefix + key, value
            elif isinstance(key, str) and isinstance(value, dict):
                waiting.append((f"{prefix}{key}.", value))


def _span(view: TensorView) -> int:
    """How many numbers lie from the tensor's first to its last, those that it skips included."""
    steps = zip(view.shape, view.strides, strict=True)
    return 0 if 0 in view.shape else 1 + sum((size - 1) * stride for size, stride in steps)


def _read(path: Path, first_byte: int, view: TensorView) -> np.ndarray:
    dtype = view.storage.dtype
    numbers = read_aligned(path, first_byte, [_span(view)], dtype)
    strides = [stride * dtype.itemsize for stride in view.strides]
    return np.asarray(np.ndarray(view.shape, dtype, numbers.view(np.uint8), 0, strides), order="C")


def _located(path: Path, name: str, view: TensorView, extents: Extents) -> StoredTensor:
    counts = (view.offset, view.storage.start, *view.shape, *view.strides)
    if not all(type(count) is int and count >= 0 for count in counts):
        raise ValueError(f"{name} has an impossible shape")
    first_byte, size = extents[view.storage.key]
    itemsize = view.storage.dtype.itemsize
    skipped = (view.storage.start + view.offset) * itemsize
    if _span(view) and skipped + _span(view) * itemsize > size:
        raise ValueError(f"{name} reaches past its storage")
    return StoredTensor(view.shape, functools.partial(_read, path, first_byte + skipped, view))


def _open(path: Path, file: IO[bytes]) -> dict[str, StoredTensor]:
    start = file.read(64)
    file.seek(0)
    if start.startswith(b"version https://git-lfs"):
        raise UserError(f"{path} is only a Git LFS pointer to the weights. Run: git lfs pull")
    if not start.startswith((b"PK", b"\x80")):
        raise ValueError("it does not start like a PyTorch file")
    saved, extents = _read_zip(file) if start.startswith(b"PK") else _read_older_format(file)
    if max(map(sum, extents.values()), default=0) > path.stat().st_size:
        raise ValueError("its last tensors are missing")
    return {name: _located(path, name, view, extents) for name, view in _named_views(saved)}


def open_torch_file(path: Path) -> dict[str, StoredTensor]:
    """The tensors of a `.bin`, `.pth`, `.pt` or `.ckpt` file, each in the type it was saved in.

    Those in nested dictionaries get dotted names, such as `model.cls_token`. Whatever else the
    file holds is passed over.
    """
    with path.open("rb") as file:
        try:
            tensors = _open(path, file)
        except UserError:
            raise
        except CarriesCodeError as error:
            raise UserError(
                f"{path} holds more than tensors ({error}), and loading it could run code, so it "
                "was refused. Ask its author for a safetensors file."
            ) from error
        except Exception as error:  # A damaged pickle can raise an error of almost any class.
            raise UserError(
                f"{path} is cut short, damaged or not a file of PyTorch weights ({error}). "
                "Copy it again, or ask its author for a safetensors file."
            ) from error
    if not tensors:
        raise UserError(
            f"{path} holds no dictionary of tensors. If it is a whole pickled model, ask its "
            "author to save model.state_dict() instead."
        )
    return tensors
