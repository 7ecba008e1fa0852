"""The shapes that every contender works on, and what a contender is."""

import dataclasses
from collections.abc import Callable

import numpy as np


@dataclasses.dataclass(frozen=True)
class Workload:
    """The defaults are the papers' models, at batches that suit a CPU."""

    width: int = 768
    layers: int = 12
    heads: int = 12
    image_size: int = 224
    patch_size: int = 16

    steps: int = 1  # In one timed run. The host waits only for the last, as in real training.

    clips: int = 4
    frames: int = 4
    caption_tokens: int = 64
    caption_words: int = 30522
    fusion_layers: int = 3
    embedding_size: int = 256

    pictures: int = 2
    questions: int = 7
    prompt_tokens: int = 14
    answer_tokens: int = 14  # With the end token.
    answer_words: int = 50257
    padded_tokens: int = 100
    lora_ranks: tuple[int, ...] = (32, 32, 28, 28, 24, 24, 20, 20, 16, 16, 12, 12)
    mora_sizes: tuple[int, ...] = (512, 512, 448, 448, 384, 384, 320, 320, 256, 256, 192, 192)

    def pixels(self, *leading: int) -> np.ndarray:
        shape = (*leading, self.image_size, self.image_size, 3)
        return np.random.default_rng(0).integers(0, 256, shape, np.uint8)

    def captions(self) -> np.ndarray:
        """Of the full length, so that nobody gains from padding. The ids are BERT's."""
        shape = (self.clips, self.caption_tokens)
        tokens = np.random.default_rng(1).integers(104, self.caption_words, shape, np.int32)
        tokens[:, 0], tokens[:, -1] = 101, 102
        return tokens

    def pairs(self) -> np.ndarray:
        """[pictures, questions, tokens]: a prompt, then its answer."""
        shape = (self.pictures, self.questions, self.prompt_tokens + self.answer_tokens)
        return np.random.default_rng(2).integers(0, self.answer_words, shape, np.int32)


WORKLOADS = {
    "cpu": Workload(),
    "gpu": Workload(steps=4, clips=64, pictures=16),
    # Only to check that the benchmarks run.
    "tiny": Workload(
        width=16,
        layers=2,
        heads=2,
        image_size=16,
        patch_size=8,
        caption_tokens=8,
        caption_words=120,
        fusion_layers=1,
        embedding_size=8,
        questions=3,
        prompt_tokens=4,
        answer_tokens=3,
        answer_words=50,
        padded_tokens=12,
        lora_ranks=(4, 2),
        mora_sizes=(6, 4),
    ),
}


@dataclasses.dataclass(frozen=True)
class Contender:
    """`run()` returns once its work is done, and handles `units` clips, pairs or answers.

    `compile()` may run beside other rows, and leaves little on the device. `warm_up()` does the
    rest of what happens only once, and gives the FLOPs of one run's matrix products.
    """

    run: Callable[[], object]
    units: int
    warm_up: Callable[[], int]
    compile: Callable[[], object] | None = None
