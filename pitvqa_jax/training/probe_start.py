"""Fits the probe on a run's training frames, and decides which questions it may answer."""

import dataclasses
import logging
from collections.abc import Mapping
from typing import Any

import numpy as np
from jax.experimental import multihost_utils

from pitvqa_jax.evaluation.text_metrics import normalise
from pitvqa_jax.frames import Frames, features_in_memory, spread
from pitvqa_jax.modeling.model import PitVqa
from pitvqa_jax.training.probe_choices import PLACES, Choices, list_choices
from pitvqa_jax.training.probe_fitting import Features, Fitter
from pitvqa_jax.training.probe_weights import Matrix, cross_attention_weights
from pitvqa_jax.training.run_config import PitVqaRunConfig
from surgical_jax.errors import UserError
from surgical_jax.nn.bert import BertConfig
from surgical_jax.tables.formatting import as_text, score_cell
from surgical_jax.training import recipe
from surgical_jax.training.sharding import Placement
from surgical_jax.weights.tokenizer import Tokenizer
from surgical_jax.weights.trees import Params

log = logging.getLogger(__name__)

_SAMPLED_FRAMES = 128
_LOGGED_QUESTIONS = 20


@dataclasses.dataclass(frozen=True)
class ProbeStart:
    """What the probe gives a run.

    Attributes:
        weights: Flat parameters to start from.
        pair_weights: Factors on the loss of some (question, answer) pairs, both normalised.
        questions: Each question's scores, for results.json.
        guessed: The questions that are trained on their commonest answer alone.
    """

    weights: Params = dataclasses.field(default_factory=dict)
    pair_weights: Mapping[tuple[str, str], float] = dataclasses.field(default_factory=dict)
    questions: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    guessed: tuple[str, ...] = ()


def _half_whitening(sample: Features) -> Matrix:
    """Evens out the directions' variances halfway. All the way would make too much of noise."""
    tokens = sample.reshape(-1, sample.shape[-1])
    variances, directions = np.linalg.eigh(np.float64(tokens.T @ tokens) / len(tokens))
    factors = (variances + 0.05 * variances.mean()) ** -0.25
    return directions * factors / np.sqrt(np.mean(variances * factors**2))


def _question_scores(choices: Choices, right: np.ndarray | None) -> list[dict[str, Any]]:
    """`right` marks the pairs that were answered rightly when held out, if any could be."""
    counts = choices.tally(choices.given >= 0)
    hits = counts[:, 0] if right is None else choices.tally(right).sum(1)
    return [
        {
            "question": question,
            "count": int(given.sum()),
            "commonest_answer": float(given[0] / max(given.sum(), 1)),
            "held_out": None if right is None else float(hit / max(given.sum(), 1)),
            "used": bool(right is None or hit > given[0]),
        }
        for question, given, hit in zip(choices.questions, counts, hits, strict=True)
    ]


def _pair_weights(
    choices: Choices, scores: list[dict[str, Any]], rarer: float
) -> dict[tuple[str, str], float]:
    """Moves the weight that a rejected question's rarer answers lose to its commonest.

    With less weight in all than other questions, the decoder would not learn that answer's words.
    """
    weights = {}
    for row, answers in zip(scores, choices.answers, strict=True):
        if not row["used"] and (share := row["commonest_answer"]):
            factors = [rarer + (1 - rarer) / share, *[rarer] * (len(answers) - 1)]
            for answer, factor in zip(answers, factors, strict=True):
                weights[normalise(row["question"]), normalise(answer)] = factor
    return weights


def _log_scores(scores: list[dict[str, Any]]) -> None:
    table = [["Right answers, %", "Probe, operation held out", "Commonest answer", "Probe used"]]
    for row in scores[:_LOGGED_QUESTIONS]:
        shares = (score_cell(row[name]) for name in ("held_out", "commonest_answer"))
        table.append([row["question"], *shares, "yes" if row["used"] else "no"])
    log.info(as_text(table, align_right=True))


def check_probe(config: PitVqaRunConfig, grounded: BertConfig) -> None:
    recipe.check_range(config, "probe.steps", 0)
    recipe.check_range(config, "probe.frames", 0)
    recipe.check_range(config, "probe.rarer_answer_weight", 0, 1)
    if config.probe.steps and not config.model.freeze_vision:
        raise UserError(
            "The probe needs features that do not change. Set model.freeze_vision=True, or "
            "probe.steps=0."
        )
    if config.probe.steps and grounded.width // grounded.heads <= len(PLACES):
        raise UserError(
            f"The probe needs attention heads that are over {len(PLACES)} wide. Widen the "
            "grounded encoder, or set probe.steps=0."
        )


def probe_start(
    config: PitVqaRunConfig,
    frames: Frames,
    model: PitVqa,
    tokenizer: Tokenizer,
    params: Params,
    placement: Placement,
) -> ProbeStart:
    """Every host must call it. All get the first one's result, since their rounding may differ."""
    settings, records = config.probe, frames.sample(config.probe.frames)
    pairs, operations = [], []
    for frame in map(frames.records.__getitem__, records.tolist()):
        pairs.append(frame.pairs)
        operations.append(frame.operation)
    choices = list_choices(pairs, settings.place_words.to_dict(), frames.vision)
    if choices is None:
        log.warning("No question recurs with different answers, so there is nothing to probe.")
        return ProbeStart()
    features = features_in_memory(frames, records, model, params["vision"], placement)
    log.info("Fitting the probe on %d frames.", len(records))
    sample = features[spread(len(features), _SAMPLED_FRAMES)].astype(np.float32)
    whitening = _half_whitening(sample)
    for tokens in features:
        tokens[:] = np.matmul(tokens, whitening, dtype=np.float32)
    fitter = Fitter(choices, features, model.config.grounded.heads, settings.steps, config.seed)

    right = None
    if len(set(operations)) > 1:
        right = fitter.right_when_held_out(np.array(operations))
        right = np.asarray(multihost_utils.broadcast_one_to_all(right), bool)
    scores = _question_scores(choices, right)
    _log_scores(scores)
    used = np.array([row["used"] for row in scores])
    pair_weights = _pair_weights(choices, scores, settings.rarer_answer_weight)
    rejected = tuple(row["question"] for row in scores if not row["used"])
    guessed = () if settings.rarer_answer_weight else rejected
    if not used.any():
        log.warning(
            "The probe helps with no question. Label more operations, or try "
            "probe.rarer_answer_weight=1 with many more train.steps."
        )
        return ProbeStart({}, pair_weights, scores, guessed)
    probe = fitter.fit(used[choices.asked])
    grounded = placement.to_host({n: params["grounded"][n] for n in ("embeddings", "layer_0")})
    weights = cross_attention_weights(
        probe, choices, whitening, sample, model.config, grounded, tokenizer, config.seed
    )
    return ProbeStart(multihost_utils.broadcast_one_to_all(weights), pair_weights, scores, guessed)
