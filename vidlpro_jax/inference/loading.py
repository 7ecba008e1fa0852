"""Loads any model that embeds clips and texts."""

from surgical_jax.files import PathLike
from vidlpro_jax.inference import model as vidlpro
from vidlpro_jax.inference.embedding_model import EmbeddingModel


def load_embedder(model: PathLike) -> EmbeddingModel:
    return vidlpro.load(model)
