"""The small models that turn scores into probabilities.

They learn from scores of operations that the readout did not see, and so learn how far it can be
trusted on a new one. Each has a prior, which decides when there are few operations. Every loss is a
sum over operations, and so outweighs its prior as they grow in number.
"""

from collections.abc import Callable, Sequence

import numpy as np
import scipy.optimize
from scipy.special import expit, log_expit

from vidlpro_jax.phases.hmm import Appearance, plain_evidence
from vidlpro_jax.phases.recogniser import Confidence, softened

# Priors, as a mean and a precision.
_LOG_FLOOR, _LOG_POWER = (np.log(0.01), 0.02), (np.log(0.8), 0.3)
_LOG_EXCERPT_FLOOR = (np.log(0.03), 0.02)
_CUES = (np.array([1.5, 1.5, -2.0, 0.7, 0.0]), np.array([0.01, 0.01, 0.05, 0.01, 0.01]))
_OWN_CUES_PRECISION = np.array([0.1, 0.1, 0.3, 0.3, 0.01])
_OFFSET_VARIANCE = (0.3, 2)  # And the videos that it counts as.
_DRIFT = 2  # An offset also drifts within an operation, so it varies more than their means do.
_PHASE_PRIOR_WEIGHT, _LEAST_NOISE = 0.01, 1e-3
# Each candidate has the video that counts as one independent frame, as a share of a phase's usual
# duration. Half of them are for frames that err wildly but briefly, as in quick gestures: there the
# offset is small, and no frame may count for much. A cost is what it must gain over the usual one.
EVIDENCE_SHARES, _IS_WILD = np.tile(0.5 ** np.arange(1, 5), 2), np.repeat([False, True], 4)
_CANDIDATE_COSTS = 5 * np.log(8 * EVIDENCE_SHARES) ** 2 + _IS_WILD
_WILD_OFFSET_SHARE, _WILD_EVIDENCE = 0.1, 1.5
_NEVER = 1000.0  # The look of a phase that no training frame shows.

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


def _phase_means(cells: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """From each video's weighted sums of scores [videos, phases, n], and those weights.

    A phase that was hardly tested is taken to raise its own score as much as the others do theirs.
    """
    sums, weights = cells.sum(axis=0), shares.sum(axis=0)[:, None]
    means, tested = sums / np.maximum(weights, 1e-9), weights[:, 0] > 0
    lift = np.diag(means - means[tested].mean(axis=0))[tested].mean() if tested.sum() > 1 else 1
    usual = sums.sum(axis=0) / max(weights.sum(), 1e-9) + lift * np.eye(*sums.shape)
    return (sums + _PHASE_PRIOR_WEIGHT * usual) / (weights + _PHASE_PRIOR_WEIGHT)


def fit_appearance(
    videos: Sequence[tuple[np.ndarray, np.ndarray, np.ndarray]], learnt: np.ndarray
) -> tuple[np.ndarray, Appearance]:
    """Linear discriminant analysis, from each video's scores, phases and weights.

    Returns the weights that turn scores into looks. `learnt` marks the phases that were seen.
    """
    count, width = len(learnt), videos[0][0].shape[1]
    labels = [np.eye(count)[phases] * weights[:, None] for _, phases, weights in videos]
    cells = [shares.T @ scores for shares, (scores, _, _) in zip(labels, videos, strict=True)]
    means = _phase_means(np.array(cells), np.array([shares.sum(axis=0) for shares in labels]))
    noise, offsets = np.zeros((width, width)), []
    for scores, phases, weights in videos:
        offsets.append(weights @ (errors := scores - means[phases]))
        errors -= offsets[-1]
        noise += (errors.T * weights) @ errors / len(videos)
    noise = (noise + np.diag(np.diag(noise) + _LEAST_NOISE)) / 2
    whitening = np.linalg.inv(np.linalg.cholesky(noise)).T
    # Only the directions in which the phases differ matter.
    axes = np.linalg.svd((means[learnt] - means[learnt].mean(axis=0)) @ whitening)[2]
    differing = max(int(learnt.sum()) - 1, 1)
    projection = np.pad(whitening @ axes[:differing].T, ((0, 0), (0, count - differing)))
    usual, prior_videos = _OFFSET_VARIANCE
    total = _DRIFT * np.square(offsets @ projection).sum() / differing + prior_videos * usual
    looks = np.where(learnt[:, None], means @ projection, _NEVER)
    variance = np.asarray(total / (len(videos) - 1 + prior_videos))
    return projection, plain_evidence(count)._replace(means=looks, offset_variance=variance)


def candidates_of(appearance: Appearance, chosen: int | slice = slice(None)) -> Appearance:
    """One candidate, or all of them along an axis."""
    means, variance, most = appearance
    varied = np.where(
        _IS_WILD[:, None], [_WILD_OFFSET_SHARE * variance, _WILD_EVIDENCE], [variance, most]
    )
    return Appearance(means, varied[chosen, :1], varied[chosen, 1:])


def fit_confidence(
    beliefs: np.ndarray,
    candidates: Sequence[Confidence],
    seconds: np.ndarray,
    phases: np.ndarray,
    weights: np.ndarray,
) -> tuple[float, int, Confidence]:
    """The best candidate's loss and number, and itself with its floors and its power.

    `beliefs` [frames, candidates, phases] are the HMM's, after `seconds` [frames, 1] of video.
    """
    # Platt's soft targets: a few dozen stretches that all went well do not justify certainty.
    count, doubt = beliefs.shape[-1], 1 / (np.count_nonzero(np.diff(phases, prepend=-1)) + 2)
    truth = (1 - doubt) * np.eye(count)[phases] + doubt / count

    def fitted(number: int) -> tuple[float, int, Confidence]:
        def confidence_of(logs: Sequence[np.ndarray]) -> Confidence:
            floor, power, excerpt_floor = (np.asarray(np.exp(value)) for value in logs)
            return candidates[number]._replace(
                floor=floor, power=power, excerpt_floor=excerpt_floor
            )

        def loss(*logs: np.ndarray) -> tuple[float, list[np.ndarray]]:
            confidence, own = confidence_of(logs), beliefs[:, number]
            found, floor = softened(confidence, own, seconds), confidence.floor_after(seconds)
            error, raised = confidence.power * (found - truth) * weights[:, None], own + floor
            slopes = confidence.floor / raised, np.log(raised), (floor - confidence.floor) / raised
            value = -weights @ (truth * np.log(found + 1e-300)).sum(axis=1)
            return value, [np.vdot(error, slope) for slope in slopes]

        logs = _most_probable(loss, [_LOG_FLOOR, _LOG_POWER, _LOG_EXCERPT_FLOOR])
        return loss(*logs)[0] + _CANDIDATE_COSTS[number], number, confidence_of(logs)

    return min(map(fitted, range(len(candidates))))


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
