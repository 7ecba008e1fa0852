"""Names, splits and random streams of synthetic operations."""

from collections.abc import Iterator

import numpy as np

from surgical_jax.errors import UserError

_MOST_HELD_OUT = 5


def name_operations(
    count: int, seed: int, *, validation: int | None, test: int | None, prefix: str = "synthetic"
) -> Iterator[tuple[str, str, np.random.Generator]]:
    """Yields each operation's name, split and generator. The last ones are held out.

    A split of size None takes a quarter of the operations, and at most five.
    """
    quarter = min(count // 4, _MOST_HELD_OUT)
    validation = max(quarter, 1) if validation is None else validation
    test = quarter if test is None else test
    training = count - validation - test
    if training < 1:
        raise UserError(
            f"Holding out {validation + test} of {count} synthetic operations leaves none for "
            "training. Ask for more operations."
        )
    splits = ["train"] * training + ["validation"] * validation + ["test"] * test
    for number, split in enumerate(splits, 1):
        yield f"{prefix}_{number:02d}", split, np.random.default_rng([seed, number])
