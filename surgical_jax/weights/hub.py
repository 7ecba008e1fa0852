"""Files of the Hugging Face hub. The cache comes first, as compute nodes often have no network."""

import contextlib
import functools
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

from surgical_jax.errors import UserError

log = logging.getLogger(__name__)


def cached_file(repository: str, name: str) -> Path | None:
    import huggingface_hub

    found = huggingface_hub.try_to_load_from_cache(repository, name)
    return Path(found) if isinstance(found, str) else None


def _cached_listing(repository: str) -> set[str] | None:
    """All of a repository's files. `hf download` keeps this list, whichever of them it fetches."""
    import huggingface_hub

    with contextlib.suppress(huggingface_hub.errors.CachedRepoTreeNotFoundError):
        return {file.path for file in huggingface_hub.get_cached_repo_tree(repository)}
    return None


def _known_to_lack(repository: str, name: str) -> bool:
    import huggingface_hub

    if (listing := _cached_listing(repository)) is not None:
        return name not in listing
    # Besides a path or None, this returns a marker for a file that the hub has said it lacks.
    return not isinstance(huggingface_hub.try_to_load_from_cache(repository, name), str | None)


@contextlib.contextmanager
def _explained(repository: str, name: str) -> Iterator[None]:
    import huggingface_hub

    try:
        yield
    except Exception as error:  # The hub client's network errors share no base class.
        reason = error
        if isinstance(error, huggingface_hub.errors.LocalEntryNotFoundError):
            reason = error.__cause__ or error  # type: ignore[assignment]
        said = "offline mode is on" if huggingface_hub.is_offline_mode() else str(reason).strip()
        raise UserError(
            f"{repository} is not a folder, and its {name} is not in the cache and could not be "
            f"fetched from the Hugging Face hub ({said.partition(chr(10))[0]}). Check the name. "
            f"If this machine has no network, run `hf download {repository}` on one that shares "
            f"{huggingface_hub.constants.HF_HUB_CACHE}, or give the model's folder."
        ) from error


def has_file(repository: str, name: str) -> bool:
    """Whether the hub has the file, without downloading it."""
    import huggingface_hub

    if _known_to_lack(repository, name):
        return False
    absent = contextlib.suppress(huggingface_hub.errors.RemoteEntryNotFoundError)
    with _explained(repository, name), absent:
        huggingface_hub.hf_hub_download(repository, name, dry_run=True)
        return True
    return False


@functools.cache
def _warn_of_doubt(repository: str, name: str) -> None:
    log.warning(
        "The hub cannot be reached, and the cached %s has no %s, so it is taken to have none. "
        "`hf download %s` makes sure.",
        repository,
        name,
        repository,
    )


def fetch_file(repository: str, name: str, weights: Sequence[str]) -> Path | None:
    """The file in the cache, downloaded if need be, or None if the repository has no such file.

    A cache that an older client wrote does not say which files exist. When the hub cannot be asked
    either, the cache counts as complete if it holds one of the files named in `weights`.
    """
    import huggingface_hub

    if (cached := cached_file(repository, name)) or _known_to_lack(repository, name):
        return cached
    with _explained(repository, name):
        try:
            return Path(str(huggingface_hub.hf_hub_download(repository, name)))
        except huggingface_hub.errors.RemoteEntryNotFoundError:
            return None
        except huggingface_hub.errors.LocalEntryNotFoundError:
            listed = _cached_listing(repository) is not None
            if listed or not any(cached_file(repository, file) for file in weights):
                raise
    _warn_of_doubt(repository, name)
    return None
