"""Strict, two-way conversion between PyTorch's tensors and our parameters.

A model is described by a list of links. The same list drives loading and export.
"""

import dataclasses
import functools
import re
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from surgical_jax.errors import UserError
from surgical_jax.storage.files import PathLike
from surgical_jax.weights import trees
from surgical_jax.weights.sources import open_tensors
from surgical_jax.weights.stored_tensors import StoredTensor

# Flat parameter names, each with a function that reads it. Only one need be in memory at a time.
LazyParams = dict[str, Callable[[], np.ndarray]]
Transform = Callable[[np.ndarray], np.ndarray]


def _unchanged(array: np.ndarray) -> np.ndarray:
    return array


@dataclasses.dataclass(frozen=True)
class Link:
    ours: str
    theirs: str
    to_ours: Transform = _unchanged
    to_theirs: Transform = _unchanged


def linear(ours: str, theirs: str, bias: bool = True) -> list[Link]:
    kernel = Link(f"{ours}/kernel", f"{theirs}.weight", np.transpose, np.transpose)
    return [kernel, Link(f"{ours}/bias", f"{theirs}.bias")] if bias else [kernel]


def fused_linear(ours: Sequence[str], theirs: str, separator: str = ".") -> list[Link]:
    """Several of our layers, such as query, key and value, that PyTorch stacks in one tensor."""

    def part(index: int, stacked: np.ndarray) -> np.ndarray:
        return np.split(stacked, len(ours))[index].T

    return [
        Link(f"{name}/{leaf}", theirs + separator + end, functools.partial(part, n), np.transpose)
        for n, name in enumerate(ours)
        for leaf, end in (("kernel", "weight"), ("bias", "bias"))
    ]


def norm(ours: str, theirs: str) -> list[Link]:
    return [Link(f"{ours}/scale", f"{theirs}.weight"), Link(f"{ours}/bias", f"{theirs}.bias")]


def within(ours: str, theirs: str, links: Iterable[Link]) -> list[Link]:
    """The links with a prefix on each side. Give the separators too: `"text/"`, `"bert."`."""
    return [
        dataclasses.replace(link, ours=ours + link.ours, theirs=theirs + link.theirs)
        for link in links
    ]


def every_layer(layers: int, theirs: str, links: Sequence[Link]) -> list[Link]:
    """One layer's links, for each of ours in `layer_N/` and each of theirs in `theirs.N.`."""
    return [link for n in range(layers) for link in within(f"layer_{n}/", f"{theirs}.{n}.", links)]


def _usual_name(name: str, prefixes: Sequence[str], linked: Container[str]) -> str:
    for prefix in prefixes:
        name = name.removeprefix(prefix)
    if name in linked:
        return name
    # Older checkpoints spell a norm's parameters as TensorFlow did.
    return re.sub(r"\.beta$", ".bias", re.sub(r"\.gamma$", ".weight", name))


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")


def converted(link: Link, tensor: StoredTensor) -> np.ndarray:
    return np.ascontiguousarray(link.to_ours(tensor.as_float32()))


def _converted_shape(link: Link, tensor: StoredTensor) -> tuple[int, ...] | None:
    try:
        return link.to_ours(np.broadcast_to(np.float32(0), tensor.shape)).shape
    except (ValueError, IndexError):
        return None


def from_pytorch(
    source: PathLike,
    links: Sequence[Link],
    shapes: Mapping[str, Any],
    *,
    prefixes: Sequence[str] = (),
    unused: Sequence[str] = (),
    optional: Sequence[str] = (),
    tensors: Mapping[str, StoredTensor] | None = None,
    tied: Mapping[str, str] | None = None,
) -> LazyParams:
    """Checks a checkpoint against the links, and returns readers of the converted parameters.

    Args:
        source: A hub name or a folder.
        links: What to load.
        shapes: Our flat parameter names, each with something that has a `shape`.
        prefixes: Dropped from the stored names that have them.
        unused: Patterns of stored names that the model has no use for.
        optional: Patterns of groups of stored names, such as a head, that may be absent together.
        tensors: The checkpoint, if it is open already. `source` then only names it in messages.
        tied: Stored names, each with that of the same tensor in a head. A file may keep only one.

    Raises:
        UserError: If any tensor is missing, misshapen or unexplained.
    """
    tensors = open_tensors(source) if tensors is None else tensors
    wanted = {link.theirs for link in links}
    stored = {_usual_name(name, prefixes, wanted): tensor for name, tensor in tensors.items()}
    for name, twin in (tied or {}).items():
        if twin in stored:
            stored.setdefault(name, stored.pop(twin))
    for pattern in optional:
        if not any(re.fullmatch(pattern, name) for name in stored):
            links = [link for link in links if not re.fullmatch(pattern, link.theirs)]
    linked = {link.theirs for link in links}
    problems = {
        "missing": sorted(linked - stored.keys()),
        "unexplained": sorted(
            name
            for name in stored.keys() - linked
            if not any(re.fullmatch(pattern, name) for pattern in unused)
        ),
        "misshapen": [
            f"{link.theirs} {stored[link.theirs].shape} for {link.ours} {shapes[link.ours].shape}"
            for link in links
            if link.theirs in stored
            and _converted_shape(link, stored[link.theirs]) != shapes[link.ours].shape
        ],
    }
    if any(problems.values()):
        found = "; ".join(f"{kind}: {_some(names)}" for kind, names in problems.items() if names)
        raise UserError(f"The tensors of {source} do not fit the model. {found}.")
    return {link.ours: functools.partial(converted, link, stored[link.theirs]) for link in links}


def shapes_of(network: Any, *inputs: Any) -> dict[str, Any]:
    """A Flax module's flat parameter names with their shapes. Nothing is allocated."""
    return trees.flatten(jax.eval_shape(network.init, jax.random.key(0), *inputs)["params"])


def read_all(readers: LazyParams, shapes: Mapping[str, Any]) -> trees.Params:
    """Flat parameters. A scalar is read as a vector of one, so each is given its shape again."""
    return {name: read().reshape(shapes[name].shape) for name, read in readers.items()}


def to_pytorch(params: Mapping[str, Any], links: Iterable[Link]) -> dict[str, np.ndarray]:
    """The linked ones of our flat parameters, under PyTorch's names and in its layouts."""
    parts: dict[str, list[np.ndarray]] = {}  # More than one where `fused_linear` links them.
    for link in links:
        parts.setdefault(link.theirs, []).append(link.to_theirs(np.asarray(params[link.ours])))
    return {
        name: np.ascontiguousarray(np.concatenate(found) if len(found) > 1 else found[0])
        for name, found in parts.items()
    }
