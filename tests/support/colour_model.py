"""A stand-in for a trained VidLPRO model whose right answers are known: it names colours."""

import dataclasses

import numpy as np

from surgical_jax.encoders.encoder import Preprocessing
from surgical_jax.weights.provenance import Provenance
from tests.support.numbered_videos import write_video
from vidlpro_jax.inference.embedding_model import EmbeddingModel

COLOURS = ("red", "green", "blue")
_TEXTURE = np.random.default_rng(0).integers(0, 60, (16, 24, 1)).repeat(2, 0).repeat(2, 1)


def colour_frame(name):
    """A textured picture in one of COLOURS, or a black one for None."""
    if name is None:
        return np.zeros((32, 48, 3), np.uint8)
    return (_TEXTURE + 180 * (np.array(COLOURS) == name)).astype(np.uint8)


def write_colour_video(path, *stretches, shade=0):
    """One frame a second, from (colour, seconds) pairs. A `shade` makes it other footage."""
    frames = (colour_frame(name) + 2 * shade for name, seconds in stretches for _ in range(seconds))
    return write_video(path, frames, fps=1)


def _unit(rows):
    rows = np.array(rows, np.float32).reshape(-1, 3)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


class ColourModel(EmbeddingModel):
    _embed_clips = _embed_texts = None  # Its frames and texts need no preparing.
    why_it_cannot_match = ""

    def __init__(self, fingerprint="colours", training_operations=(), **preprocessing):
        usual = Preprocessing(32, image_size=32, fps=1.0, num_frames=1, clip_seconds=1.0)
        provenance = Provenance(operations=tuple(training_operations))
        settings = dataclasses.replace(usual, **preprocessing)
        super().__init__(settings, fingerprint, 0.1, provenance, 3, "float32")
        self.shapes_seen = []

    def embed_videos(self, clips):
        colours = []
        for clip in clips:
            self.shapes_seen.append(np.shape(clip))
            colours.append(np.mean(clip, axis=(0, 1, 2)))
        return _unit(colours)

    def embed_texts(self, texts):
        return _unit([[(colour in text.lower()) + 0.01 for colour in COLOURS] for text in texts])

    def embed_and_match(self, clips, texts):
        """Unlike the embeddings, its matching takes everything for blue."""
        matches = [[0.9 if "blue" in text else 0.1 for text in texts] for _ in clips]
        return self.embed_videos(clips), np.array(matches)
