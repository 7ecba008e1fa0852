"""A model's parameters before training, and parameters for other JAX code."""

from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np

from surgical_jax.storage.files import require_room
from surgical_jax.weights import trees
from surgical_jax.weights.bundle import Bundle, flat_params, write_description
from surgical_jax.weights.mapping import LazyParams

# Generous: each small file of the index takes a whole block of the disk.
_ORBAX_BYTES_PER_ARRAY, _ORBAX_BYTES_PER_EXPORT = 2**13, 2**20
_ORBAX_USAGE = """## Orbax

```python
import pathlib
import orbax.checkpoint as ocp

params = ocp.PyTreeCheckpointer().restore(pathlib.Path("FOLDER/params").resolve())
```

config.json describes the architecture. Kernels have the shape [inputs, outputs].
"""


def starting_params(
    init: Callable[[jax.Array], trees.Params], pretrained: LazyParams, seed: int
) -> trees.Params:
    """The weights from which a run with this seed starts."""

    def draw(key: jax.Array) -> trees.Params:
        return {name: x for name, x in trees.flatten(init(key)).items() if name not in pretrained}

    drawn = jax.tree.map(np.asarray, jax.jit(draw)(jax.random.key(seed)))
    return trees.nest(drawn | {name: read() for name, read in pretrained.items()})


def write_orbax(folder: Path, bundle: Bundle, dtype: str) -> None:
    import orbax.checkpoint as ocp

    from surgical_jax.storage.literal_paths import LiteralPath

    flat = flat_params(bundle, dtype)
    # On a full disk, Orbax's threads print dozens of tracebacks that no caller can catch.
    stored_bytes = sum(value.nbytes + _ORBAX_BYTES_PER_ARRAY for value in flat.values())
    require_room(folder, stored_bytes + _ORBAX_BYTES_PER_EXPORT)
    with ocp.StandardCheckpointer() as writer:
        writer.save(LiteralPath(folder / "params"), trees.nest(flat))
    write_description(folder, bundle, flat, export="orbax", usage=_ORBAX_USAGE)
