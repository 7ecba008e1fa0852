"""The moments that a text describes or a picture resembles, in recordings or an index."""

from vidlpro_jax.inference.search.index import read_index
from vidlpro_jax.inference.search.library import search
from vidlpro_jax.inference.search.likeness import Example
from vidlpro_jax.inference.search.moments import Moment, search_recordings

__all__ = ["Example", "Moment", "read_index", "search", "search_recordings"]
