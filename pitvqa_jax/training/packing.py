"""Training rows: one frame with its pairs end to end, so that it is encoded once for them all."""

import dataclasses
from collections.abc import Sequence

import numpy as np

Encoded = tuple[Sequence[int], Sequence[int]]  # A prompt's tokens, and its answer's.
_BUCKET_STEP = 8
_BUCKET_SAVING = 0.8  # A shorter bucket must save a fifth, to be worth compiling.


@dataclasses.dataclass(frozen=True)
class Rows:
    """Row i holds `counts[i]` pairs of `frames[i]`, from its pair `firsts[i]` on."""

    frames: np.ndarray
    firsts: np.ndarray
    counts: np.ndarray
    lengths: np.ndarray
    answer_lengths: np.ndarray

    def __len__(self) -> int:
        return len(self.frames)


def split_frame(pairs: Sequence[Encoded], row_tokens: int) -> list[list[int]]:
    """The first pair, pair count, length and answer length of each row that a frame needs."""
    rows: list[list[int]] = []
    for index, (prompt, answer) in enumerate(pairs):
        length = len(prompt) + len(answer) - 1
        if not rows or rows[-1][2] + length > row_tokens:
            rows.append([index, 0, 0, 0])
        first, count, used, answered = rows[-1]
        rows[-1] = [first, count + 1, used + length, answered + len(answer)]
    return rows


def choose_buckets(rows: Rows, batch_size: int) -> list[tuple[int, int]]:
    """Up to three lengths to pad a batch to, shortest first, each with its most answer tokens."""
    lengths: list[int] = []
    for share_of_batches in (1, 2 / 3, 1 / 3):
        longest = np.quantile(rows.lengths, share_of_batches ** (1 / batch_size), method="higher")
        length = round_up(longest)
        if not lengths or length <= _BUCKET_SAVING * lengths[0]:
            lengths.insert(0, length)
    return [(n, int(rows.answer_lengths[rows.lengths <= n].max())) for n in lengths]


def round_up(length: int | np.number) -> int:
    return -(-int(length) // _BUCKET_STEP) * _BUCKET_STEP


def pack(
    pairs: Sequence[Encoded], length: int, answer_length: int, pair_weight: float | Sequence[float]
) -> dict[str, np.ndarray]:
    """One row as the loss reads it: a frame's pairs end to end, padded to `length`.

    `pair_weight` is a pair's total weight in the loss, for all or for each, and is divided among
    its answer's tokens. The end token is predicted and never read, so it takes no place in the row.
    """
    tokens, positions, segments = np.zeros((3, length), np.int32)
    picks, targets = np.zeros((2, answer_length), np.int32)
    in_question, weights = np.zeros(length, bool), np.zeros(answer_length, np.float32)
    pair_weights, start, answered = np.broadcast_to(pair_weight, len(pairs)), 0, 0
    for segment, (prompt, answer) in enumerate(pairs, 1):
        stop = start + len(prompt) + len(answer) - 1
        tokens[start:stop] = [*prompt, *answer[:-1]]
        positions[start:stop], segments[start:stop] = np.arange(stop - start), segment
        in_question[start : start + len(prompt)] = True
        places = slice(answered, answered + len(answer))
        picks[places], targets[places] = np.arange(stop - len(answer), stop), answer
        weights[places] = pair_weights[segment - 1] / len(answer)
        start, answered = stop, places.stop
    return {
        "tokens": tokens,
        "positions": positions,
        "segments": segments,
        "in_question": in_question,
        "picks": picks,
        "targets": targets,
        "weights": weights,
        "count": np.array(len(pairs), np.int32),
    }
