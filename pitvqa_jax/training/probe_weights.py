"""Turns a probe into the weights of the grounded encoder's first cross-attention.

The layer then attends as the probe does at each token where a question's answers part ways. It
adds the probe's evidence for each word and each place to that token, in a direction of its own.
"""

import collections
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float

from pitvqa_jax.modeling.model import PitVqa, PitVqaConfig, Text, attention_masks
from pitvqa_jax.modeling.text import encode_answer, encode_prompt
from pitvqa_jax.training.packing import pack
from pitvqa_jax.training.probe_choices import PLACES, Choices, place_tokens
from pitvqa_jax.training.probe_fitting import Features, Probe
from surgical_jax.weights import trees
from surgical_jax.weights.tokenizer import Tokenizer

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
