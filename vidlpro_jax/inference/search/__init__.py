"""The moments that a text describes: in a recording, in several, or in an indexed library."""

from vidlpro_jax.inference.search.index import (
    FORMAT_VERSION,
    INDEX_FILE,
    Index,
    only_indexer,
    open_index,
    read_index,
)
from vidlpro_jax.inference.search.indexing import update_index
from vidlpro_jax.inference.search.library import search
from vidlpro_jax.inference.search.moments import (
    Moment,
    best_moments,
    search_recording,
    search_recordings,
)

__all__ = [
    "FORMAT_VERSION",
    "INDEX_FILE",
    "Index",
    "Moment",
    "best_moments",
    "only_indexer",
    "open_index",
    "read_index",
    "search",
    "search_recording",
    "search_recordings",
    "update_index",
]
