"""Keeps what tracing a model finds, since that takes half the time of a single command.

XLA's own cache cannot help with this: it finds a compiled program by the traced one.
"""

import base64
import contextlib
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import flax
import jax

from surgical_jax.errors import UserError
from surgical_jax.nn.compilation import compiler_options, tuned_jit
from surgical_jax.storage.cache import Cache, digest


@functools.cache
def _code_of(function: Callable[..., Any]) -> str:
    """A hash of the source beside a function, and of the layers, which are all that it may use."""
    folders = Path(function.__code__.co_filename).parent, Path(__file__).parent
    sources = [path.read_text("utf-8") for x in folders for path in sorted(x.glob("*.py"))]
    return digest(function.__qualname__, sources, jax.__version__, flax.__version__)


def kept(function: Callable[..., Any], inputs: object, trace: Callable[[], Any]) -> Any:
    """What `trace` gives, a JSON value that depends only on `function` and its `inputs`."""
    key, cache = digest(_code_of(function), repr(inputs)), Cache()
    if (found := cache.get("traces", key)) is None:
        found = trace()
        with contextlib.suppress(OSError, UserError):
            cache.put("traces", key, found)
    return found


def storable(*results: Any) -> None:
    """Names the named tuples that a function of `run_traced_once` returns."""
    for kind in results:
        jax.export.register_namedtuple_serialization(kind, serialized_name=kind.__name__)


@functools.cache
def _program(function: Callable[..., Any], static: tuple[Any, ...], tree: Any, shapes: Any) -> Any:
    def trace() -> str:
        flat = jax.jit(lambda *leaves: function(*static, *jax.tree.unflatten(tree, leaves)))
        exported = jax.export.export(flat)(*(jax.ShapeDtypeStruct(*each) for each in shapes))
        return base64.b64encode(exported.serialize()).decode()

    stored = bytearray(base64.b64decode(kept(function, (static, tree, shapes), trace)))
    return jax.jit(jax.export.deserialize(stored).call, compiler_options=compiler_options())


def run_traced_once(function: Callable[..., Any], static: tuple[Any, ...], *arguments: Any) -> Any:
    """`function(*static, *arguments)`, compiled. An accelerator's kernels cannot be stored so."""
    if jax.default_backend() != "cpu":
        return tuned_jit(function, tuple(range(len(static))))(*static, *arguments)
    leaves, tree = jax.tree.flatten(arguments)
    shapes = tuple((each.shape, each.dtype) for each in map(jax.typeof, leaves))
    return _program(function, static, tree, shapes)(*leaves)
