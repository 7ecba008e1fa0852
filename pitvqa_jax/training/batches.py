"""Training batches, each a function of its step."""

import array
import contextlib
import dataclasses
from collections.abc import Mapping

import numpy as np

from input_pipeline.loader import Batch, epoch_order, stack
from input_pipeline.questions.pairs import Pair
from pitvqa_jax.evaluation.text_metrics import normalise
from pitvqa_jax.frames import Frames
from pitvqa_jax.modeling.text import encode_answer, encode_prompt
from pitvqa_jax.training.packing import Encoded, Rows, choose_buckets, pack, split_frame
from surgical_jax.storage.cache import Cache, digest, read_rows, write_rows
from surgical_jax.weights.tokenizer import Tokenizer


def encoded_pairs(
    frames: Frames, record: int, pairs: list[Pair], tokenizer: Tokenizer
) -> list[Encoded]:
    with frames.naming(record):
        return [
            (encode_prompt(tokenizer, pair.question), encode_answer(tokenizer, pair.answer))
            for pair in pairs
        ]


def plan_rows(frames: Frames, tokenizer: Tokenizer, row_tokens: int) -> tuple[Rows, int]:
    """Rows that hold every pair once, and the longest answer's length. No picture is read."""
    table, longest = array.array("i"), 0
    for record, stored in enumerate(frames.records.pairs_by_frame()):
        pairs = encoded_pairs(frames, record, stored, tokenizer)
        longest = max(longest, *(len(answer) for _, answer in pairs))
        for row in split_frame(pairs, row_tokens):
            table.extend((record, *row))
    return Rows(*np.asarray(table).reshape(-1, 5).T), longest


@dataclasses.dataclass
class BatchMaker:
    """Called with a step, it gives this host's `local` rows of that step's global batch.

    `factors` scale the loss of some (question, answer) pairs, both normalised.
    """

    frames: Frames
    tokenizer: Tokenizer
    rows: Rows
    batch_size: int
    seed: int
    local: np.ndarray
    factors: Mapping[tuple[str, str], float] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        self._order = epoch_order(len(self.rows), self.seed)
        self._buckets = choose_buckets(self.rows, self.batch_size)
        # One over the pairs in an average global batch. Dividing by each batch's own count would
        # favour the pairs of short rows.
        self._pair_weight = 1 / (self.rows.counts.mean() * self.batch_size)

    def __call__(self, step: int) -> Batch:
        first = step * self.batch_size
        drawn = np.array([self._order[first + row] for row in range(self.batch_size)])
        longest = self.rows.lengths[drawn].max()
        bucket = next(bucket for bucket in self._buckets if bucket[0] >= longest)
        return stack([self._row(row, *bucket) for row in drawn[self.local]])

    def _row(self, row: int, length: int, answer_length: int) -> Batch:
        record, first = self.rows.frames[row], self.rows.firsts[row]
        stored = self.frames.records.pairs(record)[first:][: self.rows.counts[row]]
        pairs = encoded_pairs(self.frames, record, stored, self.tokenizer)
        texts = ((normalise(pair.question), normalise(pair.answer)) for pair in stored)
        weights = [self._pair_weight * self.factors.get(text, 1) for text in texts]
        return pack(pairs, length, answer_length, weights) | self.frames.picture(record)


FORMAT_VERSION = 1  # Part of the key. Raise it when the template or the packing changes.
FEWEST_FRAMES = 10_000  # Fewer take under a second to plan.


def kept_rows(frames: Frames, tokenizer: Tokenizer, row_tokens: int) -> tuple[Rows, int]:
    """The result of `plan_rows`, cached on disk. If the cache fails, the rows are planned anew."""
    records = frames.records
    if len(records) < FEWEST_FRAMES:
        return plan_rows(frames, tokenizer, row_tokens)
    source = records.info.fingerprint, records.split, tokenizer.definition
    path = Cache().path("rows", digest(FORMAT_VERSION, source, row_tokens), ".npy")
    if kept := read_rows(path):
        return Rows(*np.array(kept[0])), kept[1]
    rows, longest = plan_rows(frames, tokenizer, row_tokens)
    with contextlib.suppress(OSError):
        table = np.array(dataclasses.astuple(rows))
        write_rows(path, table.shape, [table], lambda: int(longest))
    return rows, longest
