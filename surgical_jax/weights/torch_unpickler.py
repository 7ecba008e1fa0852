"""Reads the pickle inside a PyTorch file without importing or calling anything that it names.

Every name in the pickle is answered with something defined here. Tensors become descriptions of
where their numbers lie, dictionaries stay dictionaries, and all else becomes a placeholder.
"""

import pickle
from collections.abc import Callable
from typing import IO, Any, NamedTuple

import ml_dtypes
import numpy as np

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
