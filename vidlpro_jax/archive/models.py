"""One model for a whole archive: loaded once here, and once on every other device or worker."""

import dataclasses
import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

from surgical_jax.errors import UserError
from surgical_jax.nn.prediction import resolve_dtype
from surgical_jax.storage.cache import Cache, CacheChoice
from surgical_jax.weights.named_models import is_a_place


def is_first_device() -> bool:
    """Whether this thread works where the command has loaded its models already."""
    return jax.config.values["jax_default_device"] in (None, jax.local_devices()[0])


@dataclasses.dataclass(frozen=True)
class SharedModel:
    """`name` is None for a model that came already loaded, and so serves only where it is."""

    name: str | None
    load: Callable[[str], Any]
    fingerprint: str
    loaded: Any = None

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker reads the weights from the disk, and not from the network."""
        return SharedModel, (self.name, self.load, self.fingerprint)

    def on_this_device(self) -> Any:
        if self.name is None or (self.loaded and is_first_device()):
            return self.loaded
        model = self.load(self.name)
        if model.fingerprint != self.fingerprint:
            raise UserError(
                f"A worker finds other weights in {self.name} than this command did. Let every "
                "worker see the same files, and leave them as they are during a run."
            )
        return model

    def settings(self) -> dict[str, Any]:
        """What an archive's results depend on that a timeline does not state."""
        return {"preprocessing": self.loaded.preprocessing.to_dict()}

    def spreading(self, workers: int | None, scheduler: str | None) -> dict[str, Any]:
        """The arguments of `update_archive` that say where to work."""
        if self.name is not None:
            return {"workers": workers, "scheduler": scheduler, "on_devices": True}
        if scheduler or (workers or 1) > 1:
            raise UserError("To spread the work, give the model's path or name, and not the model.")
        return {"workers": 1}


def share_model(model: Any, load: Callable[..., Any], dtype: str = "auto") -> SharedModel:
    """From a path or a name, which `load(name, dtype=dtype)` reads, or from a model."""
    # Resolved here, since "auto" may mean another precision on a worker.
    load = functools.partial(load, dtype=resolve_dtype(dtype))
    if not isinstance(model, str | os.PathLike):
        return SharedModel(None, load, model.fingerprint, model)
    path, loaded = Path(model).expanduser(), load(os.fspath(model))
    # Workers have another working folder.
    name = str(path.resolve()) if path.exists() and is_a_place(model) else os.fspath(model)
    return SharedModel(name, load, loaded.fingerprint, loaded)


def shared_cache(cache: CacheChoice) -> CacheChoice:
    """Workers have another working folder."""
    return cache if isinstance(cache, bool | Cache) else Path(cache).expanduser().absolute()
