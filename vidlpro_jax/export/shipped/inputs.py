"""Frames and texts as VidLPRO takes them, without PyTorch."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image
from tokenizers import Tokenizer

from surgical_jax.media.images import resize_short_side, resize_square

RgbFrame = ArrayLike | Image.Image


def as_rgb(frame: RgbFrame) -> np.ndarray:
    array = np.asarray(frame)
    if array.dtype != np.uint8 or array.ndim != 3 or array.shape[2] != 3:
        raise ValueError(f"A frame is uint8 RGB [h, w, 3], not {array.dtype} {array.shape}.")
    return array


def resize_clip(frames: Iterable[RgbFrame], short_side: int, size: int) -> np.ndarray:
    """uint8 [frames, size, size, 3]. Training frames were also resized in these two steps."""
    return np.stack([resize_square(resize_short_side(as_rgb(x), short_side), size) for x in frames])


def tokenize(
    tokenizer: Tokenizer, texts: str | Sequence[str], limit: int
) -> tuple[np.ndarray, np.ndarray]:
    """Padded int32 ids [texts, length] from [CLS] to [SEP], and each text's length."""
    first, last, pad = map(tokenizer.token_to_id, ("[CLS]", "[SEP]", "[PAD]"))
    texts = [texts] if isinstance(texts, str) else texts
    rows = [[first, *tokenizer.encode(x, add_special_tokens=False).ids, last] for x in texts]
    lengths = np.array([len(row) for row in rows], np.int32)
    if lengths.max() > limit:
        raise ValueError(f"A text has {lengths.max()} tokens, and the model takes {limit}.")
    return np.array([row + [pad] * (lengths.max() - len(row)) for row in rows], np.int32), lengths
