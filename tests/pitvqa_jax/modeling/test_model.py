import dataclasses
import functools

import jax
import numpy as np
import pytest

from pitvqa_jax.modeling.model import (
    PitVqa,
    init_params,
    is_adapter,
    merge_adapters,
    without_adapters,
)
from pitvqa_jax.modeling.objective import answer_loss, make_objective
from surgical_jax.errors import UserError
from surgical_jax.nn.layers import Compute
from surgical_jax.weights import trees
from tests.support.tiny_pitvqa import packed, random_features, random_params, text_of, tiny_config

FIRST, SECOND = ((1, 2, 3, 4), (5, 6, 7, 8, 0)), ((9, 3), (10, 11, 0))
FEATURES = random_features(1)
CONFIG = tiny_config()
PARAMS = random_params(CONFIG)


@functools.partial(jax.jit, static_argnums=0)
def _logits(config, params, features, text):
    return PitVqa(config).run("__call__", params, features, text)


def logits(pairs, config=CONFIG, params=PARAMS, features=FEATURES):
    return np.asarray(_logits(config, params, features, text_of([pairs]))[0])


@pytest.mark.parametrize("decoder_input", ["grounded", "residual"])
def test_a_later_answer_token_leaves_all_earlier_logits_unchanged(decoder_input):
    config = tiny_config(decoder_input=decoder_input)
    params = random_params(config)
    prompt, answer = FIRST
    before = logits([FIRST], config, params)
    for place in range(len(answer) - 1):
        changed = (*answer[:place], 11, *answer[place + 1 :])
        after, cut = logits([(prompt, changed)], config, params), len(prompt) + place
        np.testing.assert_array_equal(after[:cut], before[:cut])
        assert abs(after[cut] - before[cut]).max() > 1e-3


def test_the_first_token_sees_the_end_of_the_question_and_the_picture():
    before = logits([FIRST])[0]
    assert abs(logits([((1, 2, 3, 9), FIRST[1])])[0] - before).max() > 1e-3
    assert abs(logits([FIRST], features=random_features(1, seed=1))[0] - before).max() > 1e-3


def test_pairs_packed_in_one_row_do_not_see_each_other():
    together = logits([FIRST, SECOND])
    np.testing.assert_allclose(together[:8], logits([FIRST])[:8], atol=1e-5)
    np.testing.assert_allclose(together[8:12], logits([SECOND])[:4], atol=1e-5)


def test_merged_equals_unmerged_and_differs_from_switched_off():
    unmerged = logits([FIRST])
    config, merged = merge_adapters(CONFIG, PARAMS)
    assert not any(map(is_adapter, trees.flatten(merged)))
    np.testing.assert_allclose(logits([FIRST], config, merged), unmerged, atol=1e-4)
    assert abs(logits([FIRST], *without_adapters(CONFIG, PARAMS)) - unmerged).max() > 0.1
    np.testing.assert_array_equal(logits([FIRST]), unmerged)


def test_fresh_adapters_change_nothing():
    def fresh_adapters(key):
        flat = trees.flatten(init_params(CONFIG, key))
        return {name: value for name, value in flat.items() if is_adapter(name)}

    fresh = jax.jit(fresh_adapters)(jax.random.key(0))
    assert len(fresh) == 6 and fresh["decoder/layer_0/attention/adapter/lora_a"].any()
    params = trees.nest(trees.flatten(PARAMS) | fresh)
    expected = logits([FIRST], *without_adapters(CONFIG, PARAMS))
    np.testing.assert_allclose(logits([FIRST], params=params), expected, atol=1e-6)


def test_the_loss_is_each_pairs_mean_surprise_at_its_answer():
    quiet = dataclasses.replace(
        CONFIG,
        grounded=dataclasses.replace(CONFIG.grounded, dropout=0, attention_dropout=0),
        decoder=dataclasses.replace(CONFIG.decoder, dropout=0),
        adapters=dataclasses.replace(CONFIG.adapters, dropout=0),
    )
    expected = 0
    for prompt, answer in (FIRST, SECOND):
        log_odds = np.asarray(jax.nn.log_softmax(logits([(prompt, answer)])))
        expected -= log_odds[len(prompt) - 1 + np.arange(len(answer)), answer].mean()
    batch = packed([[FIRST, SECOND]]) | {"features": FEATURES}
    loss, _ = jax.jit(answer_loss, static_argnums=0)(
        PitVqa(quiet), PARAMS, batch, jax.random.key(0)
    )
    assert loss == pytest.approx(expected, rel=1e-5)


def test_the_loss_with_dropout_is_a_sum_over_rows_also_when_rematerialised():
    batch = packed([[FIRST], [SECOND, FIRST]]) | {"features": random_features(2)}
    loss, key = jax.jit(answer_loss, static_argnums=0), jax.random.key(0)
    rows = [{name: x[row : row + 1] for name, x in batch.items()} for row in range(2)]
    apart = [float(loss(PitVqa(CONFIG), PARAMS, row, key)[0]) for row in rows]
    whole, _ = loss(PitVqa(CONFIG, Compute(remat=True)), PARAMS, batch, key)
    assert float(whole) == pytest.approx(sum(apart), rel=1e-5)
    assert loss(PitVqa(CONFIG), PARAMS, rows[0], jax.random.key(1))[0] != apart[0]


@pytest.mark.parametrize(("method", "own"), [("full", True), ("vector_molora", False)])
def test_gpt2_trains_only_under_full_fine_tuning(method, own):
    objective = make_objective(PitVqa(tiny_config(method=method)), ("vision/",), 5.0)
    adapter = "decoder/layer_0/attention/adapter/mora"
    assert objective.trains("decoder/words") is own
    assert objective.trains(adapter) and objective.trains("grounded/embeddings/words")
    assert not objective.trains("vision/cls")
    assert (objective.rate_scale(adapter), objective.rate_scale("decoder/words")) == (5.0, 1.0)


def test_unequal_widths_need_the_residual_input():
    wider = dataclasses.replace(CONFIG.decoder, width=48)
    with pytest.raises(UserError, match="model.decoder_input=residual"):
        dataclasses.replace(CONFIG, decoder=wider)
