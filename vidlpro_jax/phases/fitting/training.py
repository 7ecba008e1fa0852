"""Fits a recogniser to labelled features. Whatever is tuned sees only the operations given."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from surgical_jax.encoders.familiarity import fence, fit_familiar
from vidlpro_jax.phases import hmm
from vidlpro_jax.phases.fitting import calibration
from vidlpro_jax.phases.fitting.attention import fit_attention
from vidlpro_jax.phases.fitting.readout import fit_readout, sample_frames, sample_of, shards_of
from vidlpro_jax.phases.fitting.start import Start
from vidlpro_jax.phases.frame_scores import Familiar, Layout, Readout, all_familiar, frame_scores
from vidlpro_jax.phases.labelled_features import UNKNOWN, LabelledFeatures
from vidlpro_jax.phases.recogniser import (
    PARTIAL_SHARE,
    Confidence,
    Context,
    Mode,
    Projection,
    Recogniser,
    context_of,
    evidence_weight,
    instrument_cues,
    softened,
)

_TUNING_FRAMES, _FAMILIAR_FRAMES = 10_000, 2000  # In all.
_PRIOR_FRAMES, _ENOUGH_TO_TUNE = 10, 4
# Confidence is fitted on each operation whole and cut into so many pieces, with these weights.
_PIECES = {1: 0.5, 6: 0.25, 30: 0.25}
_MOTION_SECONDS = 1.0
# Motion must lower the log-loss by this share, and by this much in all: a few videos can by chance.
_LEAST_GAIN, _LEAST_TOTAL_GAIN = 0.08, 0.5
_ORDINARY_SHARE = 0.9  # Of each phase. The rest, such as views of the room, is not made familiar.
# Another camera must stay familiar, also where the training operations were all much alike.
_LIMIT_MARGIN, _LEAST_LIMIT = 1.1, 2.0


@dataclasses.dataclass(frozen=True)
class OutOfFoldScores:
    """A training video as if it were new: its scores and HMM come from the other operations.

    `ticks` are a sample of its frames, which have the `phases`, `instruments` and `weights`.
    """

    operation: str
    step_seconds: float
    workflow: hmm.PhaseHmm
    scores: np.ndarray
    ticks: np.ndarray
    phases: np.ndarray
    instruments: np.ndarray
    weights: np.ndarray

    @property
    def sample(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.scores[self.ticks], self.phases, self.weights

    @property
    def time_shares(self) -> np.ndarray:
        """`weights` count a phase as the root of its length, and these as its length."""
        shares = self.weights * np.bincount(self.phases, self.weights)[self.phases]
        return shares / max(shares.sum(), 1e-9)


def _counts(video: LabelledFeatures, phase_count: int) -> np.ndarray:
    """[2, phases, instruments]: the frames that show each instrument, and those labelled for it."""
    phases = video.targets(phase_count)[:, :phase_count].T.astype(float)
    return np.stack([phases @ (video.instruments == 1), phases @ (video.instruments != UNKNOWN)])


def _instrument_shares(counts: np.ndarray) -> np.ndarray:
    """Within each phase, drawn towards the instrument's share of all frames, and never 0 or 1."""
    overall = (counts[0].sum(axis=0) + 1) / (counts[1].sum(axis=0) + 2)
    return (counts[0] + _PRIOR_FRAMES * overall) / (counts[1] + _PRIOR_FRAMES)


def _beliefs(
    video: OutOfFoldScores,
    projection: np.ndarray,
    appearance: hmm.Appearance,
    candidates: np.ndarray,
    causal: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """[pieces, sampled ticks, candidates, phases] for each of `_PIECES`, and the seconds seen."""
    step, workflow = video.step_seconds, hmm.from_anywhere(video.workflow, PARTIAL_SHARE)
    stride = max(int(candidates.min() / step), 1)  # Shorter steps are pooled, for speed.
    starts, seen = np.arange(0, len(video.scores), stride), ~np.isnan(video.scores[:, :1])
    counts = np.add.reduceat(seen, starts, dtype=float)
    looks = np.add.reduceat(np.nan_to_num(video.scores @ projection), starts) / counts.clip(1)
    appearance, found = calibration.candidates_of(appearance), []
    for pieces in _PIECES:
        length = math.ceil(len(starts) / pieces)
        rows = np.pad(np.hstack([looks, counts]), ((0, -len(starts) % length), (0, 0)))
        rows = rows.reshape(-1, length, 1, rows.shape[1]).swapaxes(0, 1)
        weights = rows[..., -1:] * evidence_weight(candidates, step)[:, None]
        beliefs, _ = hmm.infer(workflow, stride * step, appearance, rows[..., :-1], weights, causal)
        piece, tick = np.divmod(video.ticks // stride, length)
        frames = rows[:, :, 0, -1:].cumsum(axis=0)[tick if causal else -1, piece]
        found.append((beliefs[tick, piece], frames * step))
    return np.array([x for x, _ in found]), np.array([x for _, x in found])


class _Fitting:
    """What the readouts and the modes of one recogniser share."""

    def __init__(
        self,
        videos: Sequence[LabelledFeatures],
        count: int,
        layout: Layout,
        start: Start | None,
        tuned_on: int | None,
    ) -> None:
        self.videos, self.count, self.layout = videos, count, layout
        self.start, self.tuned_on = start, tuned_on
        self.whole = [video for video in videos if not video.scattered]
        self.visits = [
            hmm.visits_of(v.on_every_tick(v.phases, UNKNOWN), v.step_seconds) for v in self.whole
        ]
        self.shown = np.array([(video.targets(count) == 1).mean(axis=0) for video in videos])
        self.frequencies = self.shown[:, :count].mean(axis=0)
        self.shares = _instrument_shares(np.sum([_counts(v, count) for v in videos], axis=0))
        self.attention, self.attention_without = fit_attention(videos, layout)
        self.inherited, self.known_before = list[hmm.Visits](), np.zeros(self.shown.shape[1], bool)
        if start:
            self.inherited, self.known_before = start.visits(), start.columns.sum(axis=0) > 0
            seconds = hmm.by_phase(hmm.time_in_states(start.recogniser.workflow))
            self.frequencies = (self.frequencies + seconds @ start.phases / seconds.sum()) / 2

    def _as_new(self, video: LabelledFeatures, scores: np.ndarray, frames: int) -> OutOfFoldScores:
        pairs = zip(self.visits, self.whole, strict=True)
        others = [visits for visits, other in pairs if other.operation != video.operation]
        # What no other operation shows could not be learnt, and says nothing of how well it is.
        elsewhere = self.shown[[other.operation != video.operation for other in self.videos]]
        taught = (elsewhere if len(elsewhere) else self.shown).max(axis=0) > 0
        taught |= self.known_before
        usable = np.flatnonzero(taught[video.phases] & ~np.isnan(scores[:, 0]))
        chosen, weights = sample_frames(video.phases[usable], frames)
        rows = usable[chosen]
        return OutOfFoldScores(
            operation=video.operation,
            step_seconds=video.step_seconds,
            workflow=hmm.fit_hmm(others + self.inherited or self.visits, self.count),
            scores=video.on_every_tick(scores, np.nan),
            ticks=np.asarray(video.ticks)[rows],
            phases=video.phases[rows],
            instruments=np.where(taught[self.count :], video.instruments[rows], UNKNOWN),
            weights=weights,
        )

    def readout(
        self, *lags: float, theirs: Readout | None = None
    ) -> tuple[Readout, list[OutOfFoldScores]]:
        """An average operation's mean scores are 0 in both. `theirs` is the start's readout."""
        readout, without = fit_readout(self.videos, self.count, self.layout, np.array(lags))
        readout = readout._replace(attention=self.attention)
        without = {k: x._replace(attention=self.attention_without[k]) for k, x in without.items()}
        if self.start and theirs:
            readout = self.start.blended(theirs, readout, (self.shown > 0).sum(axis=0))
            for name, own in without.items():
                others = self.shown[[video.operation != name for video in self.videos]]
                without[name] = self.start.blended(theirs, own, (others > 0).sum(axis=0))
        names = list(without)[: self.tuned_on]
        tested = [video for video in self.whole if video.operation in names]
        scores = [
            frame_scores(without[x.operation], self.layout, x.features(), x.step_seconds, x.ticks)
            for x in tested
        ]
        usual = np.mean([np.nanmean(each, axis=0) for each in scores], axis=0)
        return readout._replace(bias=readout.bias - usual), [
            self._as_new(video, own - usual, _TUNING_FRAMES // len(tested))
            for video, own in zip(tested, scores, strict=True)
        ]

    def _appearance(self, held_out: Sequence[OutOfFoldScores]) -> tuple[np.ndarray, hmm.Appearance]:
        return calibration.fit_appearance([each.sample for each in held_out], self.frequencies > 0)

    def alone(self, held_out: Sequence[OutOfFoldScores]) -> Projection:
        """With no model of time, the phases' frequencies are all that is known beforehand."""
        projection, (means, offset_variance, _) = self._appearance(held_out)
        slopes = means.T / (1 + offset_variance)
        bias = np.log(self.frequencies + 1e-9) - (means.T * slopes).sum(axis=0) / 2
        return Projection(np.zeros(()), projection @ slopes, bias)

    def mode(
        self, readout: Readout, held_out: Sequence[OutOfFoldScores], causal: bool
    ) -> tuple[float, Mode]:
        """With its log-loss on the operations that were held out."""
        phases, instruments, weights = (
            np.concatenate([getattr(each, name) for each in held_out])
            for name in ("phases", "instruments", "weights")
        )
        projection, appearance = self._appearance(held_out)
        usual_seconds = np.median(np.concatenate([each.seconds for each in self.visits]))
        candidates = usual_seconds * calibration.EVIDENCE_SHARES
        without = {
            name: self._appearance([x for x in held_out if x.operation != name] or held_out)
            for name in {each.operation for each in held_out}
        }
        found = [_beliefs(each, *without[each.operation], candidates, causal) for each in held_out]
        beliefs, seconds = map(np.hstack, zip(*found, strict=True))
        fading = np.mean([each.seconds.sum() for each in self.visits]) / 3
        times = np.concatenate([each.time_shares for each in held_out])
        loss, best, confidence = calibration.fit_confidence(
            np.vstack(list(beliefs)),
            [Confidence(*map(np.asarray, (each, 0, 1, 0, fading))) for each in candidates],
            np.vstack(list(seconds)),
            np.tile(phases, len(_PIECES)),
            np.outer(list(_PIECES.values()), times).ravel(),
        )
        whole = softened(confidence, beliefs[0, :, best], seconds[0])
        sampled = [
            [part[each.ticks] for part in context_of(each.scores, each.step_seconds, causal)]
            for each in held_out
        ]
        context = Context(*map(np.concatenate, zip(*sampled, strict=True)))
        cues, labelled = instrument_cues(context, whole, self.shares), instruments != UNKNOWN
        return loss, Mode(
            readout,
            Projection(np.zeros(()), projection, np.zeros(self.count)),
            calibration.candidates_of(appearance, best),
            np.array(PARTIAL_SHARE),
            confidence,
            calibration.fit_cue_weights(cues, instruments == 1, weights[:, None] * labelled),
        )


def _familiar(videos: Sequence[LabelledFeatures], count: int, layout: Layout) -> Familiar:
    shard = shards_of(videos)[0]
    sample = sample_of(shard, count, _FAMILIAR_FRAMES, lambda _, x, rows: x[rows, layout.pooled])
    tokens, phases = sample.features.astype(float), sample.targets[:, :count].argmax(axis=1)
    kept = np.ones(len(tokens), bool)
    for own in (phases == phase for phase in np.unique(phases)):
        far = np.linalg.norm(tokens[own] - tokens[own].mean(axis=0), axis=1)
        kept[own] = far <= np.quantile(far, _ORDINARY_SHARE)
    operations = [shard[index].operation for index in sample.videos[kept]]
    # One operation cannot tell how much the next will differ.
    if len(set(operations)) < 2 or not (fitted := fit_familiar(tokens[kept], operations)):
        return all_familiar(layout)
    return Familiar(fitted[0], np.array(max(_LIMIT_MARGIN * fitted[1], _LEAST_LIMIT)))


def _widened(familiar: Familiar, videos: Sequence[LabelledFeatures], layout: Layout) -> Familiar:
    """So that this site's camera is familiar too."""
    sample = sample_of(videos, 0, _FAMILIAR_FRAMES, lambda _, x, rows: x[rows, layout.pooled])
    limit = _LIMIT_MARGIN * fence(familiar.gaussian.distances(sample.features.astype(float)))
    return familiar._replace(limit=np.maximum(familiar.limit, limit))


def _adapted(fitting: _Fitting, start: Start) -> Recogniser:
    """It reads motion if the start does. A few operations cannot tell how far to trust a readout.

    So until there are more, the stages after the readout stay the start's, if its labels do.
    """
    old, found = start.recogniser, {}
    for theirs in (old.readout, old.offline.readout, old.causal.readout):
        if (lags := tuple(theirs.lags)) not in found:
            found[lags] = fitting.readout(*lags, theirs=theirs)
    still, offline, causal = (
        found[tuple(x.lags)] for x in (old.readout, old.offline.readout, old.causal.readout)
    )
    new = old._replace(
        familiar=_widened(old.familiar, fitting.videos, old.layout),
        workflow=hmm.fit_hmm(fitting.visits + fitting.inherited, fitting.count),
        readout=still[0],
    )
    if start.is_unchanged and len({x.operation for x in fitting.whole}) < _ENOUGH_TO_TUNE:
        return new._replace(
            offline=old.offline._replace(readout=offline[0]),
            causal=old.causal._replace(readout=causal[0]),
        )
    return new._replace(
        instrument_shares=fitting.shares,
        offline=fitting.mode(*offline, causal=False)[1],
        causal=fitting.mode(*causal, causal=True)[1],
        alone=fitting.alone(still[1]),
    )


def fit_recogniser(
    videos: Sequence[LabelledFeatures],
    phase_count: int,
    layout: Layout,
    start: Start | None = None,
    tuned_on: int | None = None,
) -> Recogniser:
    """At least one of `videos` must be a whole operation.

    The stages after the readout are `tuned_on` so many operations, or else on up to 50.
    """
    fitting = _Fitting(videos, phase_count, layout, start, tuned_on)
    if start:
        return _adapted(fitting, start)
    lag = max(_MOTION_SECONDS, fitting.whole[0].step_seconds)
    still = fitting.readout()
    loss, offline = fitting.mode(*still, causal=False)
    moving_loss, moving = fitting.mode(*fitting.readout(-lag, lag), causal=False)
    sees_motion = loss - moving_loss > max(_LEAST_GAIN * loss, _LEAST_TOTAL_GAIN)
    return Recogniser(
        layout=layout,
        familiar=_familiar(videos, phase_count, layout),
        workflow=hmm.fit_hmm(fitting.visits, phase_count),
        instrument_shares=fitting.shares,
        offline=moving if sees_motion else offline,
        causal=fitting.mode(*(fitting.readout(-lag) if sees_motion else still), causal=True)[1],
        readout=still[0],
        alone=fitting.alone(still[1]),
    )
