"""VidLPRO in ONNX Runtime. For research only. This is not a medical device."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from surgical_jax.export.shipped.sessions import open_session
from surgical_jax.export.shipped.text import read_tokenizer
from vidlpro_jax.export.shipped.inputs import RgbFrame, resize_clip, tokenize


class VidLPRO:
    """Both methods give unit vectors, so a dot product is a cosine similarity."""

    def __init__(
        self, folder: str | Path = Path(__file__).parent, providers: Sequence[str] | None = None
    ) -> None:
        folder = Path(folder)
        self.config = json.loads((folder / "config.json").read_bytes())
        self.tokenizer = read_tokenizer((folder / "tokenizer.json").read_text(encoding="utf-8"))
        self.video = open_session(folder / "embed_video.onnx", providers)
        self.text = open_session(folder / "embed_text.onnx", providers)

    def embed_videos(self, clips: Iterable[Iterable[RgbFrame]]) -> np.ndarray:
        """Each clip is equally many RGB frames of any size: arrays or Pillow images."""
        sizes = [self.config["preprocessing"][key] for key in ("short_side", "image_size")]
        batch = np.stack([resize_clip(frames, *sizes) for frames in clips])
        return self.video.run(None, {"clips": batch})[0]

    def embed_texts(self, texts: str | Sequence[str]) -> np.ndarray:
        limit = self.config["model"]["text"]["max_positions"]
        tokens, lengths = tokenize(self.tokenizer, texts, limit)
        return self.text.run(None, {"tokens": tokens, "lengths": lengths})[0]
