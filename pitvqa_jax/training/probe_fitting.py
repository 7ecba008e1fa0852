"""The probe: attention over frozen features that picks among each question's answers.

An answer's score is the sum of three terms:
  - the log of its frequency in training;
  - the evidence for its words, which is linear in what each head has pooled;
  - the log of the share of the first head's attention that falls in the place that it names.
The first head's query depends on the question's words. The other heads are the same for all.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int

from pitvqa_jax.training.probe_choices import Choices
from surgical_jax.nn import precision
from surgical_jax.nn.compilation import tuned_jit

Features = Float[np.ndarray, "frames tokens width"]
PairMask = Bool[np.ndarray, "frames pairs"]

_FRAMES_A_STEP = 24
_SHOWN_TOKENS = 0.4  # A step sees this share of them, so that no answer rests on a few patches.
_FOLDS = 3


class Probe(NamedTuple):
    word_queries: Float[Array, "vocabulary width"]
    shared_queries: Float[Array, "other_heads width"]
    readouts: Float[Array, "heads width words"]
    priors: Float[Array, "questions answers"]


# For each of Probe's fields: Adam's first learning rate, and the share that a step decays it by.
_LEARNING_RATES = (5e-3, 1e-2, 3e-4, 3e-2)
_DECAYS = (5e-3, 1e-2, 1e-3, 0.0)
_adam = optax.scale_by_adam(b2=0.99)


class _Batch(NamedTuple):
    features: Float[Array, "frames tokens width"]
    region_tokens: Bool[Array, "regions tokens"]
    asked: Int[Array, "frames pairs"]
    question_words: Float[Array, "frames pairs vocabulary"]
    answer_words: Float[Array, "frames pairs answers words"]
    regions: Int[Array, "frames pairs answers"]
    exists: Bool[Array, "frames pairs answers"]


def _scores(probe: Probe, batch: _Batch) -> Float[Array, "frames pairs answers"]:
    features, (frames, pairs) = batch.features.astype(jnp.float32), batch.asked.shape
    own = precision.matmul(batch.question_words, probe.word_queries)
    shared = jnp.broadcast_to(probe.shared_queries, (frames, *probe.shared_queries.shape))
    queries = jnp.concatenate([own, shared], axis=1)
    attention = jax.nn.softmax(precision.einsum("fqd,ftd->fqt", queries, features))
    pooled = precision.matmul(attention, features)
    evidence = precision.matmul(pooled[:, :pairs], probe.readouts[0])
    evidence += precision.einsum("fhd,hdw->fw", pooled[:, pairs:], probe.readouts[1:])[:, None]
    shares = precision.matmul(attention[:, :pairs], batch.region_tokens.T.astype(jnp.float32))
    scores = (
        probe.priors[batch.asked]
        + precision.einsum("fpw,fpaw->fpa", evidence, batch.answer_words)
        + jnp.log(jnp.take_along_axis(shares, batch.regions, axis=-1) + 1e-6)
    )
    return jnp.where(batch.exists, scores, -1e9)


def _step(
    probe: Probe, moments: optax.OptState, batch: _Batch, given: Array, counted: Array, pace: float
) -> tuple[Probe, optax.OptState]:
    def loss(probe: Probe) -> Array:
        scores, labels = _scores(probe, batch), jnp.maximum(given, 0)
        return jnp.sum(optax.softmax_cross_entropy_with_integer_labels(scores, labels) * counted)

    updates, moments = _adam.update(jax.grad(loss)(probe), moments)
    moves = zip(probe, updates, _LEARNING_RATES, _DECAYS, strict=True)  # type: ignore[arg-type]
    moved = (x - pace * (rate * update + decay * x) for x, update, rate, decay in moves)
    return Probe(*moved), moments


@dataclasses.dataclass(frozen=True)
class Fitter:
    """`features` should be whitened, and have a row for each frame of the `choices`."""

    choices: Choices
    features: Features
    heads: int
    steps: int
    seed: int

    def _batch(self, frames: np.ndarray, tokens: np.ndarray) -> _Batch:
        choices, asked = self.choices, self.choices.asked[frames]
        counts = np.array(list(map(len, choices.answers)))
        fields = (
            self.features[frames[:, None], tokens],
            choices.region_tokens[:, tokens],
            asked,
            choices.question_words[asked],
            choices.answer_words[asked],
            choices.regions[asked],
            np.arange(counts.max()) < counts[asked][..., None],
        )
        return _Batch._make(fields)

    def fit(self, counted: PairMask) -> Probe:
        """A probe that has learnt from these pairs."""
        choices, rng = self.choices, np.random.default_rng(self.seed)
        counted, (_, tokens, width) = counted & (choices.given >= 0), self.features.shape
        start = (
            np.zeros((choices.question_words.shape[-1], width)),
            rng.normal(0, 0.02, (self.heads - 1, width)),
            np.zeros((self.heads, width, choices.answer_words.shape[-1])),
            np.log(choices.tally(counted) + 0.5),
        )
        probe = Probe(*(jnp.asarray(x, jnp.float32) for x in start))
        moments, useful = _adam.init(probe), np.flatnonzero(counted.any(1))
        for step in range(self.steps if len(useful) else 0):
            frames = rng.choice(useful, _FRAMES_A_STEP)
            shown = rng.permutation(tokens)[: int(np.ceil(_SHOWN_TOKENS * tokens))]
            batch, pace = self._batch(frames, shown), 1 - step / self.steps
            probe, moments = tuned_jit(_step, ())(
                probe, moments, batch, choices.given[frames], counted[frames], pace
            )
        return jax.device_get(probe)

    def choose(self, probe: Probe, frames: np.ndarray) -> Int[np.ndarray, "frames pairs"]:
        """The probe's answer to each pair of these frames."""
        tokens, chosen = np.arange(self.features.shape[1]), []
        for first in range(0, len(frames), _FRAMES_A_STEP):
            some = np.resize(frames[first:], _FRAMES_A_STEP)
            chosen.append(
                np.argmax(np.asarray(tuned_jit(_scores, ())(probe, self._batch(some, tokens))), -1)
            )
        return np.concatenate(chosen)[: len(frames)]

    def right_when_held_out(self, operations: np.ndarray) -> PairMask:
        """Which pairs a probe gets right without having seen their frame's operation."""
        folds = np.unique(operations, return_inverse=True)[1] % _FOLDS
        right = np.zeros(self.choices.given.shape, bool)
        for held_out in (folds == fold for fold in np.unique(folds)):
            chosen = self.choose(self.fit(~held_out[:, None]), np.flatnonzero(held_out))
            right[held_out] = chosen == self.choices.given[held_out]
        return right
