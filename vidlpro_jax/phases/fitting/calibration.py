"""The small models that turn scores into probabilities.

They learn from scores of operations that the readout did not see, and so learn how far it can be
trusted on a new one. Each has a prior, which decides when there are few operations. Every loss is a
sum over operations, and so outweighs its prior as they grow in number.
"""

from collections.abc import Callable, Sequence

import numpy as np
import scipy.optimize
from scipy.special import expit, log_expit, log_softmax

from vidlpro_jax.phases.recogniser import Classifier, Confidence, Context, softened

# Priors, as a mean and a precision.
_SLOPE, _OFFSET_SHARE, _BIAS, _MIXING = (3.0, 0.005), (1.0, 4.0), (0.0, 0.05), (0.0, 0.1)
_LOG_FLOOR, _LOG_POWER = (np.log(0.01), 0.02), (np.log(0.8), 0.3)
_LOG_EVIDENCE_SECONDS = (np.log(32), 0.2)
_CUES = (np.array([1.5, 1.5, -2.0, 0.7, 0.0]), np.array([0.01, 0.01, 0.05, 0.01, 0.01]))
_OWN_CUES_PRECISION = np.array([0.1, 0.1, 0.3, 0.3, 0.01])
EVIDENCE_SECONDS = np.array([4.0, 8, 16, 32, 64, 128])
_NEVER = -50.0  # The log-likelihood of a phase that no training frame shows.

Prior = tuple[float | np.ndarray, float | np.ndarray]


def _most_probable(
    loss: Callable[..., tuple[float, Sequence[np.ndarray]]], priors: Sequence[Prior]
) -> list[np.ndarray]:
    """Minimises `loss`, which also gives its gradients. The priors' means give the shapes."""
    shapes = [np.shape(mean) for mean, _ in priors]
    mean, precision = (
        np.concatenate([np.broadcast_to(p[part], np.shape(p[0])).ravel() for p in priors])
        for part in (0, 1)
    )
    ends = np.cumsum([np.prod(shape, dtype=int) for shape in shapes])[:-1]

    def split(flat: np.ndarray) -> list[np.ndarray]:
        return [x.reshape(shape) for x, shape in zip(np.split(flat, ends), shapes, strict=True)]

    def total(flat: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradients = loss(*split(flat))
        pull = precision * (flat - mean)
        return value + pull @ (flat - mean) / 2, np.concatenate([*map(np.ravel, gradients)]) + pull

    found = scipy.optimize.minimize(total, mean, jac=True, method="L-BFGS-B", tol=1e-6)
    return split(found.x)


def fit_classifier(
    context: Context, phases: np.ndarray, weights: np.ndarray, learnt: np.ndarray
) -> Classifier:
    """A logistic regression in which every phase is equally likely. `learnt` marks those seen.

    A phase mostly follows its own score. `mixing` lets others count, such as an instrument's.
    """
    count = len(learnt)
    shares = np.bincount(phases, weights, count)
    balanced = weights / shares[phases]
    balanced *= weights.sum() / max(balanced.sum(), 1e-9)
    own, truth = np.eye(context.scores.shape[1], count), np.eye(count)[phases]
    untested = np.where(shares > 0, 0, _NEVER)  # They keep their prior.

    def loss(*values: np.ndarray) -> tuple[float, list[np.ndarray]]:
        slope, share, bias, mixing = values
        scores, matrix = context.scores - share * context.offset, slope * own + mixing
        logs = log_softmax(scores @ matrix + bias + untested, axis=1)
        error = (np.exp(logs) - truth) * balanced[:, None]
        by_matrix, by_share = scores.T @ error, -np.vdot(context.offset.T @ error, matrix)
        gradients = [np.vdot(by_matrix, own), by_share, error.sum(axis=0), by_matrix]
        return -balanced @ logs[np.arange(len(phases)), phases], gradients

    priors: list[Prior] = [
        _SLOPE,
        _OFFSET_SHARE,
        (np.zeros(count), _BIAS[1]),
        (0 * own, _MIXING[1]),
    ]
    slope, share, bias, mixing = _most_probable(loss, priors)
    return Classifier(share, slope * own + mixing, np.where(learnt, bias, _NEVER))


def fit_confidence(beliefs: np.ndarray, phases: np.ndarray, weights: np.ndarray) -> Confidence:
    """From the HMM's beliefs [frames, candidates, phases] at each of `EVIDENCE_SECONDS`."""
    # Platt's soft targets: a few dozen stretches that all went well do not justify certainty.
    count, doubt = beliefs.shape[-1], 1 / (np.count_nonzero(np.diff(phases, prepend=-1)) + 2)
    truth = (1 - doubt) * np.eye(count)[phases] + doubt / count

    def fitted(candidate: int) -> tuple[float, Confidence]:
        own, seconds = beliefs[:, candidate], np.asarray(EVIDENCE_SECONDS[candidate])

        def loss(log_floor: np.ndarray, log_power: np.ndarray) -> tuple[float, list[np.ndarray]]:
            floor, power = np.exp(log_floor), np.exp(log_power)
            found = softened(Confidence(seconds, floor, power), own)
            error = power * (found - truth) * weights[:, None]
            gradients = [np.vdot(error, floor / (own + floor)), np.vdot(error, np.log(own + floor))]
            return -weights @ (truth * np.log(found + 1e-300)).sum(axis=1), gradients

        logs = _most_probable(loss, [_LOG_FLOOR, _LOG_POWER])
        usual, precision = _LOG_EVIDENCE_SECONDS
        cost = loss(*logs)[0] + precision * (np.log(seconds) - usual) ** 2 / 2
        return cost, Confidence(seconds, *(np.asarray(np.exp(value)) for value in logs))

    return min(map(fitted, range(len(EVIDENCE_SECONDS))), key=lambda pair: pair[0])[1]


def fit_cue_weights(cues: np.ndarray, present: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A logistic regression for each instrument, each kept near one that they all share.

    `cues` is [frames, instruments, cues], and the others are [frames, instruments].
    """

    def loss(shared: np.ndarray, own: np.ndarray) -> tuple[float, list[np.ndarray]]:
        logits = np.einsum("fic,ic->fi", cues, shared + own)
        gradient = np.einsum("fi,fic->ic", weights * (expit(logits) - present), cues)
        value = -np.vdot(weights, log_expit(np.where(present, logits, -logits)))
        return value, [gradient.sum(axis=0), gradient]

    shared, own = _most_probable(loss, [_CUES, (np.zeros(cues.shape[1:]), _OWN_CUES_PRECISION)])
    return shared + own
