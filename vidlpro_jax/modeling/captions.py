"""Captions and prompts as BERT reads them."""

from collections.abc import Sequence

import numpy as np

from surgical_jax.weights.tokenizer import Tokenizer


def encode_captions(
    tokenizer: Tokenizer, texts: Sequence[str], length: int
) -> dict[str, np.ndarray]:
    """Padded "tokens", [texts, length], with their "lengths", [texts].

    Args:
        tokenizer: The bundle's tokenizer.
        texts: The captions.
        length: The tokens in a row, with [CLS] and [SEP]. A longer text is cut before its [SEP].
    """
    pad, first, last = (tokenizer.token_id(name) for name in ("[PAD]", "[CLS]", "[SEP]"))
    tokens = np.full((len(texts), length), pad, np.int32)
    lengths = np.empty(len(texts), np.int32)
    for row, text in enumerate(texts):
        ids = [first, *tokenizer.encode(text)[: length - 2], last]
        tokens[row, : len(ids)], lengths[row] = ids, len(ids)
    return {"tokens": tokens, "lengths": lengths}
