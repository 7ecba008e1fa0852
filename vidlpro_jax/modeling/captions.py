"""Captions and prompts as BERT reads them."""

from collections.abc import Sequence

import numpy as np

from surgical_jax.weights.tokenizer import Tokenizer


def encode_captions(
    tokenizer: Tokenizer, texts: Sequence[str], length: int
) -> dict[str, np.ndarray]:
    """Padded "tokens" with their "lengths". A text that is too long is cut before its [SEP]."""
    pad, first, last = (tokenizer.token_id(name) for name in ("[PAD]", "[CLS]", "[SEP]"))
    tokens = np.full((len(texts), length), pad, np.int32)
    lengths = np.empty(len(texts), np.int32)
    for row, text in enumerate(texts):
        ids = [first, *tokenizer.encode(text)[: length - 2], last]
        tokens[row, : len(ids)], lengths[row] = ids, len(ids)
    return {"tokens": tokens, "lengths": lengths}
