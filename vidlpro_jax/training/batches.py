"""Training and evaluation batches. Loader workers import this, so it stays clear of JAX models."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from input_pipeline.clips.examples import TrainingClips
from surgical_jax.weights.tokenizer import Tokenizer
from vidlpro_jax.modeling.captions import encode_captions


def collate(
    examples: Sequence[tuple[np.ndarray, str]], tokenizer: Tokenizer, text_length: int
) -> dict[str, np.ndarray]:
    clips, captions = zip(*examples, strict=True)
    return {"clips": np.stack(clips), **encode_captions(tokenizer, captions, text_length)}


@dataclasses.dataclass(frozen=True)
class StepBatches:
    """Makes one host's rows of the batch of any step."""

    examples: TrainingClips
    tokenizer: Tokenizer
    text_length: int
    batch_size: int
    rows: np.ndarray

    def __call__(self, step: int) -> dict[str, np.ndarray]:
        examples = [self.examples[step * self.batch_size + int(row)] for row in self.rows]
        return collate(examples, self.tokenizer, self.text_length)
