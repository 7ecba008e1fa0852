"""CholecT50's average precisions, of triplets of instrument, verb and target and of their parts."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from vidlpro_jax.evaluation.instrument_metrics import by_instrument, mean_of_known

# By the benchmark's names, which of the three each component keeps.
COMPONENTS = {"i": (0,), "v": (1,), "t": (2,), "iv": (0, 1), "it": (0, 2), "ivt": (0, 1, 2)}


def are_triplets(labels: Sequence[str]) -> bool:
    return all(label.count(",") == 2 for label in labels)


def triplet_scores(
    truth: np.ndarray, scores: np.ndarray, videos: np.ndarray, labels: Sequence[str]
) -> dict[str, Any]:
    """For each of `COMPONENTS`. The arguments are as for `instrument_scores`.

    A class of a component scores as the highest of its triplets. `video_map` is the benchmark's:
    each class is averaged over the videos that show it, and then the classes are. `map` pools the
    frames.
    """
    parts, found = np.char.strip([label.split(",") for label in labels]), {}
    for component, kept in COMPONENTS.items():
        classes = np.unique(parts[:, kept], axis=0, return_inverse=True)[1].ravel()
        true, scored = (
            np.column_stack([x[:, classes == n].max(axis=1) for n in range(classes.max() + 1)])
            for x in (truth, scores)
        )
        each = [by_instrument(true[videos == n], scored[videos == n]) for n in np.unique(videos)]
        by_class = ([row["average_precision"] for row in its] for its in zip(*each, strict=True))
        found[component] = {
            "video_map": mean_of_known(list(map(mean_of_known, by_class))),
            "map": mean_of_known([row["average_precision"] for row in by_instrument(true, scored)]),
        }
    return found
