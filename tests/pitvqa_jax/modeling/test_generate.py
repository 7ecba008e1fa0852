import functools
import itertools

import jax
import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import entropy

from pitvqa_jax.inference.fixed_shapes import answer_by_drafts, answer_frames, ready_to_answer
from pitvqa_jax.modeling.drafted import CHOICES
from pitvqa_jax.modeling.generate import NO_TOKEN, SURE_OF_ABSENCE, generate
from pitvqa_jax.modeling.model import PitVqa, merge_adapters
from pitvqa_jax.modeling.text import find_denial, pad_prompts
from surgical_jax.weights.tokenizer import byte_tokenizer
from tests.support.tiny_pitvqa import random_features, random_params, text_of, tiny_config

STEPS = 6
PROMPTS = [[(1, 2, 3, 4, 5), (6,), (7, 8)], [(9, 10, 11), (2, 2)], [(3, 1), (8, 5, 4), (11,)]]
FEATURES = random_features(3)
cached = jax.jit(generate, static_argnums=(0, 4, 6))


@pytest.fixture(scope="module", params=["grounded", "residual"])
def case(request):
    """A model, and what it says when run from scratch, unmerged, for every token."""
    config = tiny_config(decoder_input=request.param)
    params = random_params(config, seed=1)
    forward = jax.jit(functools.partial(PitVqa(config).run, "__call__"))
    said = {}
    for frame, prompts in enumerate(PROMPTS):
        for slot, prompt in enumerate(prompts):
            tokens, entropies, chances = [], [], []
            for step in range(STEPS):
                text = text_of([[(prompt, (*tokens, 0))]])
                logits = forward(params, FEATURES[frame : frame + 1], text)
                logits = np.asarray(logits)[0, len(prompt) - 1 + step]
                tokens.append(int(logits.argmax()))
                entropies.append(entropy(softmax(logits)))
                chances.append(softmax(logits).max())
            said[frame, slot] = tokens, entropies, chances
    config, merged = merge_adapters(config, params)
    return PitVqa(config), merged, said


def padded(length):
    return np.stack([pad_prompts(prompts, 3, length) for prompts in PROMPTS])


def test_cached_merged_generation_equals_uncached_and_rows_stop_on_their_own(case):
    model, params, said = case
    lengths = set()
    for end in range(12):
        found = jax.device_get(cached(model, params, FEATURES, padded(5), STEPS, end))
        for place, (tokens, entropies, chances) in said.items():
            length = tokens.index(end) + 1 if end in tokens else STEPS
            lengths.add(length)
            assert found.tokens[place].tolist() == tokens[:length] + [NO_TOKEN] * (STEPS - length)
            assert found.mean_entropy[place] == pytest.approx(np.mean(entropies[:length]), 1e-3)
            assert found.max_entropy[place] == pytest.approx(max(entropies[:length]), 1e-3)
            assert found.probability[place] == pytest.approx(np.prod(chances[:length]), 1e-3)
        assert (found.tokens[1, 2] == NO_TOKEN).all()
    assert len(lengths) >= 3


def test_an_answer_depends_neither_on_its_batch_mates_nor_on_padding(case):
    model, params, _ = case
    together = jax.device_get(cached(model, params, FEATURES, padded(5), STEPS, 0))
    prompt = pad_prompts([PROMPTS[2][1]], 1, 16)[None]
    alone = jax.device_get(cached(model, params, FEATURES[2:], prompt, STEPS, 0))
    for one, among in zip(alone, together, strict=True):
        np.testing.assert_allclose(one[0, 0], among[2, 1], rtol=1e-4)


@pytest.mark.parametrize("right_share", [0, 0.7, 1])
def test_drafts_change_no_answer_however_wrong_and_right_ones_take_one_pass(case, right_share):
    model, params, said = case
    rng, packed = np.random.default_rng(0), ready_to_answer(model, params)
    for end, ((frame, slot), (tokens, entropies, odds)) in itertools.product(
        range(12), said.items()
    ):
        passes = []

        def guess(so_far, tokens=tokens, passes=passes):
            passes.append(len(so_far))
            rest = tokens[len(so_far) :] + [3] * rng.integers(20)
            return [x if rng.random() < right_share else (x + 1) % 12 for x in rest]

        asked = [(PROMPTS[frame][slot], guess)]
        [found] = answer_by_drafts(model, packed, FEATURES[frame : frame + 1], asked, STEPS, end)
        length = tokens.index(end) + 1 if end in tokens else STEPS
        assert found[0].tolist() == tokens[:length] + [NO_TOKEN] * (STEPS - length)
        assert found[1:] == pytest.approx(
            (np.mean(entropies[:length]), max(entropies[:length]), np.prod(odds[:length])), 1e-3
        )
        assert passes == {0: list(range(length)), 1: [0]}.get(right_share, passes)


def test_an_answer_longer_than_a_draft_goes_on_to_the_last_position(case):
    model, params, _ = case
    prompt, reader = PROMPTS[0][0], (model, params, FEATURES[:1])
    steps = min(model.config.max_positions - len(prompt), 40)
    [expected] = answer_frames(*reader, [[prompt]], steps, -2)
    asked = [(prompt, lambda so_far: expected[0][len(so_far) :].tolist())]
    [found] = answer_by_drafts(*reader, asked, steps, -2)
    assert steps > CHOICES and found[0].tolist() == expected[0].tolist()
    assert found[1:] == pytest.approx(expected[1:], 1e-3)


def test_a_denial_that_is_not_sure_gives_way_to_the_next_best_answer(case):
    model, params, said = case
    tokens, _, chances = said[0, 0]
    step = next(n for n in range(1, STEPS) if chances[n] < SURE_OF_ABSENCE)
    limits = STEPS, -2, (step, tokens[step])
    reader, prompt = (model, params, FEATURES[:1]), PROMPTS[0][0]
    [found] = answer_frames(*reader, [[prompt]], *limits)
    assert found[0][:step].tolist() == tokens[:step] and found[0][step] != tokens[step]
    assert found[3] <= 1 - chances[step]
    [drafted] = answer_by_drafts(*reader, [(prompt, lambda so_far: tokens[len(so_far) :])], *limits)
    assert drafted[0].tolist() == found[0].tolist()
    assert drafted[3] == pytest.approx(found[3], rel=1e-3)


def test_the_denial_is_where_it_parts_from_every_other_answer():
    answers = ["It is not in view.", "It is at the top.", "The hook."]
    tokenizer = byte_tokenizer([f" {answer}" for answer in answers] * 9)
    step, token = find_denial(tokenizer, answers)
    assert (step, tokenizer.decode([token])) == (2, " not")
    assert find_denial(tokenizer, answers[::2])[0] == 0 and not find_denial(tokenizer, answers[1:])
