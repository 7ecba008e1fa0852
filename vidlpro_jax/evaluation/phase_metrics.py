"""Phase recognition scores, pooled over all examples and averaged over videos.

Macro means run over the classes that occur in the truth or the predictions being scored, and a
ratio of 0 to 0 is 0: both as in scikit-learn. Boundaries are not relaxed.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from surgical_jax.reports.confidence_intervals import score_intervals

CLASS_SCORES = ("precision", "recall", "f1", "jaccard")
Labels = Sequence[str] | Sequence[int] | np.ndarray


def _by_class(confusion: np.ndarray) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Each score of each class, and whether the class occurs, for [..., true, predicted] counts."""
    hits = np.diagonal(confusion, axis1=-2, axis2=-1)
    true, predicted = confusion.sum(axis=-1), confusion.sum(axis=-2)
    return {
        "precision": hits / np.maximum(predicted, 1),
        "recall": hits / np.maximum(true, 1),
        "f1": 2 * hits / np.maximum(true + predicted, 1),
        "jaccard": hits / np.maximum(true + predicted - hits, 1),
    }, true + predicted > 0


def _macro(confusion: np.ndarray) -> dict[str, np.ndarray]:
    scores, occurs = _by_class(confusion)
    accuracy = np.trace(confusion, axis1=-2, axis2=-1) / confusion.sum(axis=(-2, -1))
    means = {name: values.sum(axis=-1) / occurs.sum(axis=-1) for name, values in scores.items()}
    return {"accuracy": accuracy, **means}


def deviation(values: Sequence[float] | np.ndarray) -> float | None:
    """The sample standard deviation (n - 1), which one value does not have."""
    return float(np.std(values, ddof=1)) if len(values) > 1 else None


def _phase_means(confusions: np.ndarray) -> dict[str, dict[str, float | None]]:
    """As the Cholec80 literature averages: each phase over videos first, and then over phases.

    A video counts for the phases in its truth, and for precision only those also predicted.
    """
    scores, _ = _by_class(confusions)
    in_truth, in_predictions = confusions.sum(axis=-1) > 0, confusions.sum(axis=-2) > 0
    means = {}
    for name, values in scores.items():
        counts = in_truth & in_predictions if name == "precision" else in_truth
        videos = counts.sum(axis=0)
        by_phase = (values * counts).sum(axis=0)[videos > 0] / videos[videos > 0]
        mean = float(by_phase.mean()) if len(by_phase) else None
        means[name] = {"mean": mean, "deviation": deviation(by_phase)}
    return means


def _headline(confusions: np.ndarray, with_intervals: bool = False) -> dict[str, Any]:
    by_video = _macro(confusions)

    def score(draws: np.ndarray) -> dict[str, float]:
        pooled = _macro(np.tensordot(draws, confusions, 1))
        means = {f"video_{name}": draws @ values / draws.sum() for name, values in by_video.items()}
        return {name: float(value) for name, value in (pooled | means).items()}

    scores: dict[str, Any] = score(np.ones(len(confusions), int))
    scores["deviations"] = {f"video_{name}": deviation(each) for name, each in by_video.items()}
    scores["phase_means"] = _phase_means(confusions)
    if with_intervals:
        scores["intervals"] = score_intervals(score, len(confusions))
    return scores


def _class_table(confusions: np.ndarray, labels: Sequence[str]) -> dict[str, dict[str, Any]]:
    pooled, occurs = _by_class(confusions.sum(axis=0))
    by_video, in_video = _by_class(confusions)
    table = {}
    for index, label in enumerate(labels):
        row: dict[str, Any] = {"count": int(confusions[:, index].sum())}
        for name in CLASS_SCORES:
            in_its_videos = by_video[name][in_video[:, index], index]
            row[name] = float(pooled[name][index]) if occurs[index] else None
            row[f"video_{name}"] = float(in_its_videos.mean()) if occurs[index] else None
            row[f"video_{name}_deviation"] = deviation(in_its_videos)
        table[label] = row
    return table


def label_indices(values: Labels, labels: Sequence[str]) -> np.ndarray:
    if len(values) and isinstance(values[0], str):
        positions: dict[Any, int] = {label: index for index, label in enumerate(labels)}
        return np.array([positions[value] for value in values])
    return np.asarray(values, int)


def phase_scores(
    truth: Labels, predicted: Labels, videos: Sequence[str] | np.ndarray, labels: Sequence[str]
) -> dict[str, Any]:
    """Scores phases over all examples, by class and by video.

    `intervals` is None for fewer than five videos. The majority baseline always names the commonest
    class of `truth`.

    Args:
        truth: Each example's true phase, [examples], as a name in `labels` or an index into it.
        predicted: Each example's predicted phase, [examples], likewise.
        videos: The name of each example's video, [examples].
        labels: The names of all phases.
    """
    if not len(truth) == len(predicted) == len(videos) > 0:
        raise ValueError("Every example needs a truth, a prediction and a video.")
    names, video_indices = np.unique(np.asarray(videos), return_inverse=True)
    confusions = np.zeros((len(names), len(labels), len(labels)), np.int64)
    np.add.at(
        confusions,
        (video_indices, label_indices(truth, labels), label_indices(predicted, labels)),
        1,
    )
    commonest = int(confusions.sum(axis=(0, 2)).argmax())
    constant = np.zeros_like(confusions)
    constant[:, :, commonest] = confusions.sum(axis=2)
    by_video = _macro(confusions)
    return {
        "count": len(truth),
        "boundaries": "strict",
        **_headline(confusions, with_intervals=True),
        "baselines": {"majority": {"label": labels[commonest], **_headline(constant)}},
        "labels": list(labels),
        "confusion": confusions.sum(axis=0).tolist(),
        "by_class": _class_table(confusions, labels),
        "by_video": {
            str(name): {
                "count": int(confusions[index].sum()),
                **{score: float(values[index]) for score, values in by_video.items()},
                "majority_accuracy": float(np.trace(constant[index]) / constant[index].sum()),
            }
            for index, name in enumerate(names)
        },
    }
