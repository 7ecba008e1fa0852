import dataclasses

import numpy as np
import pytest
from scipy.spatial.distance import mahalanobis
from sklearn.decomposition import PCA

from pitvqa_jax.referral import familiar
from pitvqa_jax.referral.familiar import PictureCheck, fit_picture_check, summarise
from surgical_jax.errors import UserError

WIDTH = 96
MIXING = np.random.default_rng(0).normal(size=(6, WIDTH))


def operations(count, seed, frames=40):
    """Summaries near a plane, with an offset for each operation, and their operations' names."""
    rng = np.random.default_rng(seed)
    offsets = np.repeat(rng.normal(0, 0.5, (count, WIDTH)), frames, axis=0)
    rows = rng.normal(size=(len(offsets), 6)) @ MIXING + rng.normal(0, 0.5, offsets.shape)
    return rows + offsets, np.repeat(np.arange(count).astype(str), frames)


OTHER = np.random.default_rng(9).normal(0, 2.5, (50, WIDTH))


def test_a_summary_is_the_mean_and_spread_of_the_patches_alone():
    features = np.array([[[99, 99], [1, 2], [3, 8]]], np.float16)
    assert summarise(features, 2).tolist() == [[2, 5, 1, 3]]


def test_distances_are_those_of_scikit_learns_probabilistic_pca(monkeypatch):
    monkeypatch.setattr(familiar, "_KEPT_SHARE", 1)
    rows, names = operations(5, 1)
    mean, scale = rows.mean(0), rows.std(0)
    pca = PCA(32, svd_solver="full").fit((rows - mean) / scale)
    precision = pca.get_precision() * len(rows) / (len(rows) - 1)
    expected = [mahalanobis((row - mean) / scale, pca.mean_, precision) for row in OTHER]
    found = fit_picture_check(rows, names).distances(OTHER)
    np.testing.assert_allclose(found, np.array(expected) / np.sqrt(WIDTH), rtol=2e-3)


def test_new_operations_are_familiar_and_other_pictures_are_not_however_features_are_scaled():
    (rows, names), (new, _) = operations(6, 1), operations(10, 2)
    for scale, shift in ((1, 0), (np.geomspace(0.01, 50, WIDTH), 7)):
        check = fit_picture_check(rows * scale + shift, names)
        assert check.are_unfamiliar(new * scale + shift).mean() < 0.02
        assert check.are_unfamiliar(OTHER * scale + shift).all()
    assert check.are_unfamiliar(np.full((1, WIDTH), np.nan)).all()


def test_some_black_frames_in_training_do_not_make_black_familiar():
    rows, names = operations(6, 1)
    rows[::16] = black = 2 * OTHER[0]
    assert fit_picture_check(rows, names).are_unfamiliar(np.stack([black, *OTHER])).all()


def test_one_operation_is_enough_and_validation_frames_raise_the_limit():
    (rows, names), (new, _) = operations(1, 1, frames=100), operations(2, 2)
    check = fit_picture_check(rows, names)
    assert not check.are_unfamiliar(rows).any() and check.are_unfamiliar(new).mean() > 0.5
    widened = check.admitting(new)
    assert not widened.are_unfamiliar(new).any() and widened.are_unfamiliar(OTHER).all()
    assert widened.admitting(rows) == widened


def test_its_size_does_not_grow_with_the_frames_and_too_few_give_no_check():
    small, large = (fit_picture_check(*operations(4, 1, frames)) for frames in (40, 120))
    assert len(small.axes) == len(large.axes)
    assert fit_picture_check(*operations(1, 1, frames=19)) == PictureCheck()
    assert not PictureCheck().are_unfamiliar(OTHER).any()
    with pytest.raises(UserError, match="damaged"):
        dataclasses.replace(small, axes=small.axes[:-40]).are_unfamiliar(OTHER)
