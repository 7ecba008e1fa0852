"""Fits a recogniser to labelled features. Whatever is tuned sees only the operations given."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from vidlpro_jax.phases.fitting import calibration
from vidlpro_jax.phases.fitting.readout import fit_readout, sample_frames
from vidlpro_jax.phases.hmm import PhaseHmm, fit_hmm, forward_backward, visits_of
from vidlpro_jax.phases.labelled_features import UNKNOWN, LabelledFeatures
from vidlpro_jax.phases.recogniser import (
    Classifier,
    Context,
    Mode,
    Recogniser,
    contexts,
    evidence_weight,
    frame_scores,
    instrument_cues,
    log_likelihoods,
    softened,
)

_TUNING_FRAMES = 10_000  # In all.
_TUNING_STEP_SECONDS = 4  # Shorter steps are pooled while tuning, for speed.
_PRIOR_FRAMES = 10


@dataclasses.dataclass(frozen=True)
class OutOfFoldScores:
    """A training video as if it were new: its scores and HMM come from the other operations.

    `ticks` are a sample of its frames, which have the `phases`, `instruments` and `weights`.
    """

    step_seconds: float
    hmm: PhaseHmm
    scores: np.ndarray
    ticks: np.ndarray
    phases: np.ndarray
    instruments: np.ndarray
    weights: np.ndarray


def _counts(video: LabelledFeatures, phase_count: int) -> np.ndarray:
    """[2, phases, instruments]: the frames that show each instrument, and those labelled for it."""
    phases = video.targets(phase_count)[:, :phase_count].T.astype(float)
    return np.stack([phases @ (video.instruments == 1), phases @ (video.instruments != UNKNOWN)])


def _instrument_shares(counts: np.ndarray) -> np.ndarray:
    """Within each phase, drawn towards the instrument's share of all frames, and never 0 or 1."""
    overall = (counts[0].sum(axis=0) + 1) / (counts[1].sum(axis=0) + 2)
    return (counts[0] + _PRIOR_FRAMES * overall) / (counts[1] + _PRIOR_FRAMES)


def _sampled(held_out: Sequence[OutOfFoldScores], found: Sequence[Context]) -> Context:
    parts = [[part[r.ticks] for part in c] for r, c in zip(held_out, found, strict=True)]
    return Context(*map(np.concatenate, zip(*parts, strict=True)))


def _beliefs(video: OutOfFoldScores, logs: np.ndarray, causal: bool) -> np.ndarray:
    """[sampled ticks, candidates, phases], for each of `calibration.EVIDENCE_SECONDS`."""
    step = video.step_seconds
    stride = max(int(_TUNING_STEP_SECONDS / step), 1)
    pooled = np.add.reduceat(logs, np.arange(0, len(logs), stride))
    evidence = pooled[:, None] * evidence_weight(calibration.EVIDENCE_SECONDS, step)[:, None]
    so_far, overall = forward_backward(video.hmm, stride * step, evidence)
    return (so_far if causal else overall)[video.ticks // stride]


def _fit_mode(
    held_out: Sequence[OutOfFoldScores], learnt: np.ndarray, shares: np.ndarray, causal: bool
) -> Mode:
    found = [contexts(each.scores, each.step_seconds)[causal] for each in held_out]
    phases, instruments, weights = (
        np.concatenate([getattr(each, name) for each in held_out])
        for name in ("phases", "instruments", "weights")
    )
    context = _sampled(held_out, found)
    classifier = calibration.fit_classifier(context, phases, weights, learnt)
    beliefs = np.concatenate(
        [
            _beliefs(each, log_likelihoods(classifier, whole), causal)
            for each, whole in zip(held_out, found, strict=True)
        ]
    )
    confidence = calibration.fit_confidence(beliefs, phases, weights)
    chosen = beliefs[:, confidence.evidence_seconds == calibration.EVIDENCE_SECONDS][:, 0]
    cues = instrument_cues(context, softened(confidence, chosen), shares)
    labelled = weights[:, None] * (instruments != UNKNOWN)
    return Mode(
        classifier, confidence, calibration.fit_cue_weights(cues, instruments == 1, labelled)
    )


def _fit_alone(held_out: Sequence[OutOfFoldScores], frequencies: np.ndarray) -> Classifier:
    """With no model of time, the phases' frequencies are all that is known beforehand."""
    scores = np.concatenate([each.scores[each.ticks] for each in held_out])
    phases = np.concatenate([each.phases for each in held_out])
    weights = np.concatenate([each.weights for each in held_out])
    context = Context(np.ones(1), scores, 0 * scores, scores)
    classifier = calibration.fit_classifier(context, phases, weights, frequencies > 0)
    return classifier._replace(bias=classifier.bias + np.log(frequencies + 1e-9))


def fit_recogniser(videos: Sequence[LabelledFeatures], phase_count: int) -> Recogniser:
    """At least one of `videos` must be a whole operation."""
    readout, without = fit_readout(videos, phase_count)
    whole = [video for video in videos if not video.scattered]
    visits = [visits_of(v.on_every_tick(v.phases, UNKNOWN), v.step_seconds) for v in whole]
    operations = np.array([video.operation for video in videos])
    shown = np.array([(video.targets(phase_count) == 1).mean(axis=0) for video in videos])

    tested = [video for video in whole if video.operation in without]
    scores = [frame_scores(without[video.operation], video.features()) for video in tested]
    usual = np.mean([np.nanmean(each, axis=0) for each in scores], axis=0)
    held_out = []
    for video, own in zip(tested, scores, strict=True):
        others = [x for x, v in zip(visits, whole, strict=True) if v.operation != video.operation]
        # What no other operation shows could not be learnt, and says nothing of how well it is.
        elsewhere = shown[operations != video.operation]
        taught = (elsewhere if len(elsewhere) else shown).max(axis=0) > 0
        usable = np.flatnonzero(taught[video.phases] & ~np.isnan(own[:, 0]))
        chosen, weights = sample_frames(video.phases[usable], _TUNING_FRAMES // len(tested))
        rows = usable[chosen]
        held_out.append(
            OutOfFoldScores(
                step_seconds=video.step_seconds,
                hmm=fit_hmm(others or visits, phase_count),
                scores=video.on_every_tick(own - usual, np.nan),
                ticks=np.asarray(video.ticks)[rows],
                phases=video.phases[rows],
                instruments=np.where(taught[phase_count:], video.instruments[rows], UNKNOWN),
                weights=weights,
            )
        )

    frequencies = shown[:, :phase_count].mean(axis=0)
    shares = _instrument_shares(np.sum([_counts(video, phase_count) for video in videos], axis=0))
    return Recogniser(
        readout=readout,
        usual_scores=usual,
        workflow=fit_hmm(visits, phase_count),
        instrument_shares=shares,
        offline=_fit_mode(held_out, frequencies > 0, shares, causal=False),
        causal=_fit_mode(held_out, frequencies > 0, shares, causal=True),
        alone=_fit_alone(held_out, frequencies),
    )
