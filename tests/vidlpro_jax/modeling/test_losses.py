"""Each loss against its equation in NumPy."""

import jax
import numpy as np
import pytest

from vidlpro_jax.evaluation.retrieval_metrics import retrieval_recalls
from vidlpro_jax.modeling import losses
from vidlpro_jax.modeling.masking import MaskingConfig, mask_tokens

CAPTIONS = np.array([[1, 2], [3, 4], [1, 2], [5, 6], [3, 7]])
ALL = np.ones(5, bool)


@pytest.mark.parametrize("seed", range(3))
def test_contrastive(seed):
    logits = np.random.default_rng(seed).uniform(-1, 1, (5, 5)) / 0.07
    expected = 0
    for i in range(5):
        rivals = [j for j in range(5) if j == i or list(CAPTIONS[j]) != list(CAPTIONS[i])]
        for scores in (logits, logits.T):
            expected -= np.log(np.exp(scores[i, i]) / np.exp(scores[i, rivals]).sum()) / 10
    found = jax.jit(
        lambda: losses.contrastive(logits, losses.possible_negatives(CAPTIONS, ALL)).mean()
    )()
    assert found == pytest.approx(expected, rel=1e-5)


def test_filler_rows_are_no_negatives():
    assert not losses.possible_negatives(CAPTIONS, np.arange(5) < 4)[:, 4].any()


def test_matching():
    own, other = np.random.default_rng(0).normal(0, 3, (2, 5))
    has_other = np.array([True, True, False, True, False])
    chances = np.concatenate([1 / (1 + np.exp(-own)), 1 - 1 / (1 + np.exp(-other[has_other]))])
    expected = -np.log(chances).sum() / 5
    assert losses.matching(own, other, has_other).mean() == pytest.approx(expected)


def test_masked_words():
    rng = np.random.default_rng(0)
    logits, targets, used = (
        rng.normal(size=(3, 4, 7)),
        rng.integers(7, size=(3, 4)),
        rng.random((3, 4)) < 0.5,
    )
    chances = np.exp(logits) / np.exp(logits).sum(-1, keepdims=True)
    used[1] = False  # A caption with no chosen token does not count.
    surprise = -np.log(np.take_along_axis(chances, targets[..., None], -1)[..., 0])
    expected = np.mean([surprise[b, used[b]].mean() for b in (0, 2)])
    term = jax.jit(lambda used: losses.masked_words(logits, targets, used).mean())
    assert term(used) == pytest.approx(expected, rel=1e-5)
    assert term(used & False) == 0


@pytest.mark.parametrize("logits", [None, np.log([[9, 1, 9, 2, 5]] * 5)])
def test_negatives_follow_their_weights_and_skip_the_same_caption(logits):
    possible = losses.possible_negatives(CAPTIONS, ALL)
    draw = jax.jit(jax.vmap(lambda keys: losses.draw_negatives(keys, possible, logits)))
    drawn = np.asarray(draw(jax.random.split(jax.random.key(0), (4000, 5))))[:, 0]
    expected = np.array([0, 1, 0, 1, 1]) / 3 if logits is None else np.array([0, 1, 0, 2, 5]) / 8
    assert np.bincount(drawn) / 4000 == pytest.approx(expected, abs=0.03)
    assert not np.isin(drawn, [0, 2]).any()


def test_masking_rates():
    config = MaskingConfig(0.5, vocabulary=1000, mask_id=103)
    tokens = np.array([101, *range(200, 209), 100, 102, 0, 0])
    mask = jax.jit(jax.vmap(lambda key: mask_tokens(key, jax.numpy.array(tokens), config)))
    masked = jax.device_get(mask(jax.random.split(jax.random.key(0), 5000)))
    chosen = np.zeros(masked.tokens.shape, bool)
    np.put_along_axis(chosen, masked.positions, masked.used, axis=1)
    assert chosen.mean(axis=0) == pytest.approx([0] + [0.5] * 9 + [0] * 4, abs=0.03)
    assert not chosen[:, [0, 10, 11, 12, 13]].any()
    assert (masked.tokens == tokens)[~chosen].all()
    assert (masked.targets == tokens[masked.positions]).all()
    shown, kept = masked.tokens[chosen], (masked.tokens == tokens)[chosen]
    assert [np.mean(shown == 103), kept.mean()] == pytest.approx([0.8, 0.1], abs=0.01)
    assert not np.isin(shown, [0, 100, 101, 102]).any()
    assert shown.max() < 1000


def test_recall_matches_a_plain_ranking():
    rng = np.random.default_rng(0)
    ids = rng.integers(25, size=600)
    table, video = rng.normal(size=(25, 4)), rng.normal(size=(600, 4))
    found = retrieval_recalls(video + table[ids], table[ids], ids[:, None])
    scores = (video + table[ids]) @ table.T
    for k in (1, 5, 10):
        to_text = np.mean([ids[i] in np.argsort(-scores[i])[:k] for i in range(600)])
        to_video = np.mean([c in ids[np.argsort(-scores[:, c])[:k]] for c in range(25)])
        assert found["video_to_text"][f"recall_at_{k}"] == to_text
        assert found["text_to_video"][f"recall_at_{k}"] == to_video


def test_a_constant_embedding_recalls_nothing():
    found = retrieval_recalls(np.ones((20, 2)), np.ones((20, 2)), np.arange(20)[:, None])
    assert found["video_to_text"]["recall_at_10"] == found["text_to_video"]["recall_at_10"] == 0
