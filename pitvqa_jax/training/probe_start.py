"""Starts a run from a probe of its training frames, for the questions that the probe helps with.

The probe becomes the weights of the grounded encoder's first cross-attention. That layer then
attends as the probe does at each token where a question's answers part ways. It adds the probe's
evidence for each word and each place to that token, in a direction of its own.
"""

import collections
import dataclasses
import logging
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jaxtyping import Array, Float

from pitvqa_jax.evaluation.text_metrics import normalise
from pitvqa_jax.frames import Frames, features_in_memory, spread
from pitvqa_jax.modeling.model import PitVqa, PitVqaConfig, Text, attention_masks
from pitvqa_jax.modeling.text import encode_answer, encode_prompt
from pitvqa_jax.referral.second_opinion import SecondOpinion
from pitvqa_jax.training.packing import pack
from pitvqa_jax.training.probe import (
    PLACES,
    Choices,
    Features,
    Probe,
    ProbeFitter,
    list_choices,
    place_tokens,
)
from pitvqa_jax.training.run_config import PitVqaRunConfig
from surgical_jax.errors import UserError
from surgical_jax.nn.bert import BertConfig
from surgical_jax.tables.formatting import as_text, score_cell
from surgical_jax.training import recipe
from surgical_jax.training.sharding import Placement
from surgical_jax.weights import trees
from surgical_jax.weights.tokenizer import Tokenizer
from surgical_jax.weights.trees import Params

log = logging.getLogger(__name__)

LAYER = "grounded/layer_0/cross_attention/"
_PLACE_EVIDENCE = 3.0  # For attention wholly within a place. It is about that of a clear word.
_RIDGE = 1e-4
_TEXTS_AT_ONCE = 64

Matrix = Float[np.ndarray, "rows columns"]


def _forks(choices: Choices, tokenizer: Tokenizer) -> Iterator[tuple[int, tuple, tuple]]:
    """A question's number, its prompt, and each start of an answer that can go on in two ways."""
    for number, question in enumerate(choices.questions):
        following = collections.defaultdict(set)
        for answer in choices.answers[number]:
            tokens = encode_answer(tokenizer, answer)
            for place, token in enumerate(tokens):
                following[tokens[:place]].add(token)
        prompt = encode_prompt(tokenizer, question)
        yield from ((number, prompt, start) for start, ways in following.items() if len(ways) > 1)


def _states_at_forks(
    config: PitVqaConfig, grounded: trees.Params, choices: Choices, tokenizer: Tokenizer
) -> tuple[np.ndarray, Matrix]:
    """Each fork's question, and the input that the cross-attention makes its query from."""
    forks = list(_forks(choices, tokenizer))
    ends = np.array([len(prompt) + len(start) - 1 for _, prompt, start in forks])
    longest = ends.max() + 1
    # `pack` leaves an answer's last token unread, so any will do.
    rows = [pack([(prompt, (*start, 0))], longest, longest, 0) for _, prompt, start in forks]
    texts = Text._make(np.stack([row[field] for row in rows]) for field in Text._fields)

    def state(model: PitVqa, text: Text, end: Array) -> Array:
        text, layer = Text(*(field[None] for field in text)), model.grounded.layer[0]
        x = model.grounded.embeddings(text.tokens, text.positions)
        x += layer.attention(x, layer.attention.keys_values(x), mask=attention_masks(text)[0])
        return layer.attention_norm(x)[0, end]

    @jax.jit
    def states(grounded: trees.Params, texts: Text, ends: Array) -> Array:
        def one(fork: tuple) -> Any:
            return PitVqa(config).apply({"params": {"grounded": grounded}}, *fork, method=state)

        return jax.lax.map(one, (texts, ends), batch_size=_TEXTS_AT_ONCE)

    questions = np.array([question for question, _, _ in forks])
    return questions, np.asarray(states(grounded, texts, ends), np.float64)


def _regression(inputs: Matrix, targets: Matrix) -> tuple[Matrix, np.ndarray]:
    """The kernel and bias of a lightly regularised least-squares fit."""
    centred = inputs - inputs.mean(0)
    gram = centred.T @ centred
    gram += (_RIDGE * np.trace(gram) / min(inputs.shape) + 1e-9) * np.eye(len(gram))
    kernel = np.linalg.solve(gram, centred.T @ targets)
    return kernel, targets.mean(0) - inputs.mean(0) @ kernel


def _factors(matrix: Matrix, rank: int) -> tuple[Matrix, Matrix]:
    """Two matrices, `rank` wide and `rank` tall, whose product is nearest to `matrix`."""
    left, sizes, right = np.linalg.svd(matrix, full_matrices=False)
    spare = max(rank - len(sizes), 0)
    left, right = (left * sizes)[:, :rank], right[:rank]
    return np.pad(left, ((0, 0), (0, spare))), np.pad(right, ((0, spare), (0, 0)))


def cross_attention_weights(
    probe: Probe,
    choices: Choices,
    whitening: Matrix,
    sample: Features,
    config: PitVqaConfig,
    grounded: trees.Params,
    tokenizer: Tokenizer,
    seed: int,
) -> trees.Params:
    """Flat parameters. The probe read `features @ whitening`, and `sample` has some features."""
    width, heads = config.grounded.width, config.grounded.heads
    size, words, places = width // heads, choices.answer_words.shape[-1], len(PLACES)
    questions, states = _states_at_forks(config, grounded, choices, tokenizer)
    wanted = (choices.question_words @ probe.word_queries)[questions] @ whitening.T

    query, query_bias = np.zeros((width, heads, size)), np.zeros((heads, size))
    key, value = np.zeros((2, len(whitening), heads, size))
    queries, keys = _factors(wanted, size)
    query[:, 0], query_bias[0] = _regression(states, queries * size**0.5)
    query_bias[1:, 0] = size**0.5
    key[:, 0], key[:, 1:, 0] = keys.T, whitening @ probe.shared_queries.T

    evidence = np.zeros((heads, size, places + words))
    for head, readout in enumerate(probe.readouts):
        first = places if head == 0 else 0
        factors = _factors(whitening @ readout, size - first)
        value[:, head, first:], evidence[head, first:, places:] = factors
    # A patch's features faintly say where it is. A regression brings that out in the first head.
    patches = sample[:, config.vision.prefix_tokens :].reshape(-1, len(whitening))
    inside = place_tokens(config.vision).T[config.vision.prefix_tokens :]
    signs = np.tile(2.0 * inside - 1, (len(sample), 1))
    value[:, 0, :places], _ = _regression(patches.astype(np.float64), signs)
    evidence[0, :places, :places] = _PLACE_EVIDENCE * np.eye(places)
    directions = np.random.default_rng(seed).normal(size=(places + words, width))
    out = evidence.reshape(width, -1) @ directions

    # The evidence is centred, and made as large as the token's own state.
    looking = np.einsum("fd,dhs->fhs", np.resize(states, (len(sample), width)), query) + query_bias
    scores = np.einsum("fhs,dhs,ftd->fht", looking * size**-0.5, key, sample, optimize=True)
    attention = np.asarray(jax.nn.softmax(scores))
    added = np.einsum("fhd,dhs->fhs", attention @ sample, value).reshape(-1, width) @ out
    gain = np.sqrt(np.mean(states**2) / (added.var(0).mean() + 1e-12))
    weights = {
        "query": {"kernel": query.reshape(-1, width), "bias": query_bias.ravel()},
        "key": {"kernel": key.reshape(-1, width), "bias": np.zeros(width)},
        "value": {"kernel": value.reshape(-1, width), "bias": np.zeros(width)},
        "out": {"kernel": gain * out, "bias": -gain * added.mean(0)},
    }
    return {LAYER + name: np.float32(x) for name, x in trees.flatten(weights).items()}


_SAMPLED_FRAMES = 128
_LOGGED_QUESTIONS = 20
# An absent thing's answer is short, so that at full weight its first word would count double.
_ABSENT_WEIGHT = 0.4


@dataclasses.dataclass(frozen=True)
class ProbeStart:
    """What the probe gives a run.

    Attributes:
        weights: Flat parameters to start from.
        pair_weights: Factors on the loss of some (question, answer) pairs, both normalised.
        questions: Each question's scores, for results.json.
        guessed: The questions that are trained on their commonest answer alone.
        opinion: The probe itself, for the answers' confidence.
    """

    weights: Params = dataclasses.field(default_factory=dict)
    pair_weights: Mapping[tuple[str, str], float] = dataclasses.field(default_factory=dict)
    questions: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    guessed: tuple[str, ...] = ()
    opinion: SecondOpinion = dataclasses.field(default_factory=SecondOpinion)


def as_second_opinion(
    probe: Probe, choices: Choices, whitening: Matrix, **trials: np.ndarray
) -> SecondOpinion:
    """With the whitening folded in, so that it reads the features as they are."""
    learnt = {
        "queries": choices.question_words @ probe.word_queries @ whitening.T,
        "shared_queries": probe.shared_queries @ whitening.T,
        "readouts": whitening @ probe.readouts,
        "priors": probe.priors,
        "answer_words": choices.answer_words,
    }
    arrays = {name: np.asarray(x, np.float32) for name, x in learnt.items()}
    arrays = jax.device_get(multihost_utils.broadcast_one_to_all(arrays))
    places = {"regions": choices.regions, "region_tokens": choices.region_tokens}
    return SecondOpinion.of(choices.questions, choices.answers, arrays | places | trials)


def _half_whitening(sample: Features) -> Matrix:
    """Evens out the directions' variances halfway. All the way would make too much of noise."""
    tokens = sample.reshape(-1, sample.shape[-1])
    variances, directions = np.linalg.eigh(np.float64(tokens.T @ tokens) / len(tokens))
    factors = (variances + 0.05 * variances.mean()) ** -0.25
    return directions * factors / np.sqrt(np.mean(variances * factors**2))


def _question_scores(choices: Choices, right: np.ndarray | None) -> list[dict[str, Any]]:
    """`right` marks the pairs that were answered rightly when held out, if any could be.

    Only pairs whose premise holds count. A question with one answer to those is no guess.
    """
    counts = choices.tally(choices.present)
    hits = counts[:, 0] if right is None else choices.tally(right).sum(1)
    return [
        {
            "question": question,
            "count": int(given.sum()),
            "commonest_answer": float(given[0] / max(given.sum(), 1)),
            "held_out": None if right is None else float(hit / max(given.sum(), 1)),
            "used": bool(right is None or hit > given[0] or given[0] == given.sum()),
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
    for row, answers, absent in zip(scores, choices.answers, choices.absent, strict=True):
        factors = np.ones(len(answers))
        if not row["used"] and (share := row["commonest_answer"]):
            factors[0], factors[1:] = rarer + (1 - rarer) / share, rarer
        factors[absent[: len(answers)]] = _ABSENT_WEIGHT
        for answer, factor in zip(answers, factors.tolist(), strict=True):
            if factor != 1:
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
    choices = list_choices(pairs, settings.place_words.to_dict(), frames.model.vision)
    if choices is None:
        log.warning("No question recurs with different answers, so there is nothing to probe.")
        return ProbeStart()
    features = features_in_memory(frames, records, model, params["vision"], placement)
    log.info("Fitting the probe on %d frames.", len(records))
    sample = features[spread(len(features), _SAMPLED_FRAMES)].astype(np.float32)
    whitening = _half_whitening(sample)
    for tokens in features:
        tokens[:] = np.matmul(tokens, whitening, dtype=np.float32)
    fitter = ProbeFitter(
        choices, features, model.config.grounded.heads, settings.steps, config.seed
    )

    right: np.ndarray | None = None
    sure: np.ndarray | None = None
    if len(set(operations)) > 1:
        held_out = multihost_utils.broadcast_one_to_all(fitter.held_out(np.array(operations)))
        right, sure = np.asarray(held_out[0], bool), np.asarray(held_out[1])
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
    # A guessed question still learns whether its thing is in view, if it is ever asked that.
    checks = choices.absent[choices.asked].any(-1) & ((choices.given == 0) | ~choices.present)
    probe = fitter.fit(used[choices.asked] | checks)
    grounded = placement.to_host({n: params["grounded"][n] for n in ("embeddings", "layer_0")})
    weights = cross_attention_weights(
        probe, choices, whitening, sample, model.config, grounded, tokenizer, config.seed
    )
    weights = multihost_utils.broadcast_one_to_all(weights)
    trials = {}
    if right is not None and sure is not None:
        tried = used[choices.asked] & choices.present
        trials = {"tried": choices.asked[tried], "sure": sure[tried], "right": right[tried]}
    opinion = as_second_opinion(probe, choices, whitening, **trials)
    opinion = dataclasses.replace(opinion, overrules=settings.overrules)
    return ProbeStart(weights, pair_weights, scores, guessed, opinion)
