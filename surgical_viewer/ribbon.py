"""A case's phases in few enough pieces for a list of thousands of cases."""

import bisect
from collections.abc import Sequence

from vidlpro_jax.inference.ribbons import merge_spans

MAX_PIECES = 200

Piece = tuple[float, float, str | None]


def coarse(pieces: Sequence[Piece]) -> list[Piece]:
    """If there are too many, each of 200 equal steps takes the label at its middle."""
    if len(pieces) <= MAX_PIECES:
        return list(pieces)
    step, starts = pieces[-1][1] / MAX_PIECES, [start for start, _, _ in pieces]
    sampled = []
    for number in range(MAX_PIECES):
        middle = (number + 0.5) * step
        start, end, label = pieces[bisect.bisect_right(starts, middle) - 1]
        if start <= middle < end:
            sampled.append((round(number * step, 3), round((number + 1) * step, 3), label))
    return merge_spans(sampled)
