"""The moments that a text describes: in some recordings, or in an indexed library."""

from vidlpro_jax.inference.search.index import read_index
from vidlpro_jax.inference.search.library import search
from vidlpro_jax.inference.search.moments import Moment, search_recordings

__all__ = ["Moment", "read_index", "search", "search_recordings"]
