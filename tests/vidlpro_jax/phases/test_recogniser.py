"""The model and its fitting, on simulated features."""

import dataclasses

import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.metrics import average_precision_score

from benchmarks.simulated_operations import LAYOUT
from tests.support.labelled_operations import gestures, simulated
from vidlpro_jax.phases.elapsed_time import fit_elapsed_time
from vidlpro_jax.phases.fitting import attention, calibration, readout
from vidlpro_jax.phases.fitting.scores import cross_validate, predict, score_predictions
from vidlpro_jax.phases.fitting.training import fit_recogniser
from vidlpro_jax.phases.frame_scores import Layout, frame_scores
from vidlpro_jax.phases.labelled_features import UNKNOWN
from vidlpro_jax.phases.recogniser import at_step, causal_step, decode, first_state, usable_scores

TRAINING = [simulated(seed) for seed in range(5)]


@pytest.fixture(scope="module")
def recogniser():
    return fit_recogniser(TRAINING, 4, LAYOUT)


@pytest.fixture(scope="module")
def moving():
    return fit_recogniser([gestures(seed) for seed in range(4)], 3, LAYOUT)


def decoded(recogniser, features, step=4, causal=False):
    mode = recogniser.causal if causal else recogniser.offline
    return decode(
        recogniser, usable_scores(recogniser, mode.readout, features, step), step, causal
    )[0]


def right(recogniser, video, rows=slice(None), causal=False):
    """The share of frames that are, and the mean confidence."""
    found = decoded(recogniser, video.features()[rows], video.step_seconds, causal).phases
    return np.mean(found.argmax(axis=1) == video.phases[rows]), found.max(axis=1).mean()


def scored(videos, training=TRAINING, count=4, layout=LAYOUT):
    model, clock = fit_recogniser(training, count, layout), fit_elapsed_time(training, count)
    predictions = [predict(model, clock, video, "abcde"[:count], ["tool"]) for video in videos]
    return score_predictions(predictions), predictions


def values(tracks):
    return np.hstack([track.values for track in tracks.values()])


@pytest.mark.parametrize("width", [5, 300], ids=["primal", "dual"])
def test_ridge_and_its_left_out_fits_equal_scikit_learns(width):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(60, width)).astype("f"), rng.normal(size=(60, 3)).astype("f")
    groups = [np.arange(20), np.arange(0), np.arange(50, 60)]
    for found, rows in zip(readout.ridge(x, y, groups), [[], *groups], strict=True):
        kept = np.setdiff1d(np.arange(60), rows)
        oracle = Ridge(readout.PENALTY * width, fit_intercept=False).fit(x[kept], y[kept])
        np.testing.assert_allclose(found, oracle.coef_.T, atol=1e-4)


def test_every_loss_has_the_gradient_that_it_states(monkeypatch):
    minimize, rng, checked = calibration.scipy.optimize.minimize, np.random.default_rng(0), []

    def checking(loss, start, **options):
        point, way = start + 0.1 * rng.normal(size=start.shape), rng.normal(size=start.shape)
        slope = (loss(point + 1e-3 * way)[0] - loss(point - 1e-3 * way)[0]) / 2e-3
        checked.append(loss(point)[1] @ way == pytest.approx(slope, rel=1e-3, abs=1e-4))
        return minimize(loss, start, **options)

    monkeypatch.setattr(calibration.scipy.optimize, "minimize", checking)
    fit_recogniser([with_regions(0), with_regions(1)], 4, Layout(64, 64, 8))
    assert len(checked) > 10 and all(checked)


def test_it_beats_its_controls_and_its_confidence_can_be_believed():
    results, predictions = scored([simulated(seed) for seed in range(10, 25)])
    offline, causal = results["by_mode"].values()
    controls = results["baselines"]
    assert offline["accuracy"] > causal["accuracy"] > controls["each_frame"]["accuracy"]
    assert offline["accuracy"] > max(0.93, controls["elapsed_share"]["accuracy"])
    assert offline["accuracy"] - 0.05 > controls["order_only"]["accuracy"] > 0.7
    assert 4.25 > offline["segments"] >= results["true_segments"] == 4
    assert max(mode["calibration"]["error"] for mode in (offline, causal)) < 0.06
    truth = np.concatenate([each.video.instruments for each in predictions])
    chances = np.concatenate(
        [each.methods["offline"]["instruments"].values for each in predictions]
    )
    assert results["instruments"]["map"] == pytest.approx(average_precision_score(truth, chances))
    assert results["instruments"]["map"] > 0.9 and abs(chances.mean() - truth.mean()) < 0.03


def test_phases_that_recur_or_are_skipped():
    orders = [(0, 1, 2, 1, 2, 3), (0, 2, 3), (0, 1, 2, 3), (0, 1, 3, 1, 3)]
    training = [simulated(seed, order) for seed, order in enumerate(orders * 2)]
    new = (0, 1, 2, 1, 3), (0, 1, 3)
    tested = [simulated(20 + n, x, name=f"{n}{x}") for n in range(4) for x in new]
    results, _ = scored(tested, training)
    assert results["accuracy"] > 0.9 and results["edit"] > 0.85


@pytest.mark.parametrize("name", ["recogniser", "moving"])
@pytest.mark.parametrize("step", [0.5, 4, 60])
def test_the_step_equals_the_causal_decoding_and_never_looks_ahead(name, step, request):
    recogniser = request.getfixturevalue(name)
    features = (gestures if name == "moving" else simulated)(9).features().copy()
    features[[0, 1, 30, 31, 32]], features[40:42] = np.nan, 100
    model, state, rows = at_step(recogniser, step), first_state(recogniser), []
    for vector in features:
        state, found = causal_step(model, state, vector)
        rows.append(np.concatenate(found))
    assert len(state.earlier) == model.frames_back <= 8
    offline, causal = (np.hstack(decoded(recogniser, features, step, x)) for x in (False, True))
    np.testing.assert_allclose(rows, causal, atol=1e-9)
    features[50:] = features[10]
    changed = [np.hstack(decoded(recogniser, features, step, x))[:50] for x in (False, True)]
    np.testing.assert_array_equal(changed[1], causal[:50])
    assert not np.array_equal(changed[0], offline[:50])


def test_motion_is_read_where_it_helps(moving):
    still = fit_recogniser(
        [gestures(seed, step_seconds=0.5, speed=0) for seed in range(4)], 3, LAYOUT
    )
    assert not still.offline.readout.lags.size
    for causal, least in ((False, 0.9), (True, 0.75)):
        assert np.mean([right(moving, gestures(x), causal=causal)[0] for x in (8, 9)]) > least


def test_an_excerpt_is_read_with_a_confidence_that_holds(recogniser):
    videos = [simulated(seed) for seed in range(10, 30)]
    for frames, least in ((8, 0.75), (40, 0.85)):
        starts = [(x, at) for x in videos for at in range(0, len(x.phases) - frames, frames)]
        found = [right(recogniser, video, slice(at, at + frames)) for video, at in starts]
        accuracy, confidence = np.mean(found, axis=0)
        assert accuracy > least and abs(confidence - accuracy) < 0.08


def test_a_phase_that_lasts_far_longer_than_usual(recogniser):
    videos = [simulated(seed, (0, *[1] * 8, 2, 3)) for seed in range(10, 20)]
    assert np.mean([right(recogniser, video)[0] for video in videos]) > 0.93


def with_regions(seed):
    """The instrument is in no summary, and in one of six regions."""
    video, rng = simulated(seed), np.random.default_rng(seed)
    regions, in_view = (
        rng.normal(size=(len(video.phases), 6, 8)),
        rng.random(len(video.phases)) < 0.2,
    )
    regions[in_view, rng.integers(6, size=in_view.sum()), 0] += 5
    features = np.hstack([video.features(), regions.reshape(len(regions), -1)])
    return dataclasses.replace(
        video, features=features.copy, instruments=in_view[:, None].astype("b")
    )


def test_attention_finds_an_instrument_wherever_it_is():
    videos, layout = list(map(with_regions, range(5))), Layout(64, 64, 8)
    assert scored(videos[3:], videos[:3], layout=layout)[0]["instruments"]["map"] > 0.85
    usual = attention.fit_attention(videos, layout)[1]
    videos[0] = dataclasses.replace(videos[0], instruments=1 - videos[0].instruments)
    changed = attention.fit_attention(videos, layout)[1]
    np.testing.assert_array_equal(usual["op0"], changed["op0"])
    assert not np.allclose(usual["op1"], changed["op1"])


@pytest.mark.parametrize("frames", [1, 300])
def test_a_recording_with_no_picture_still_has_probabilities(recogniser, frames):
    for causal in (False, True):
        found = decoded(recogniser, np.full((frames, 64), np.nan), causal=causal)
        np.testing.assert_allclose(found.phases.sum(axis=1), 1)
        assert not found.instruments.any()


def test_a_held_out_operation_has_no_say_in_the_model_that_tests_it():
    first, *others = TRAINING[:3]
    scattered = simulated(7, name="op0-frames", operation="op0", ticks=None)
    relabelled = dataclasses.replace(first, phases=3 - first.phases)
    usual, changed = (
        cross_validate([*own, *others], "abcd", ["tool"], LAYOUT, folds=3)
        for own in ([first], [relabelled, scattered])
    )
    assert len(changed) == 3
    for method, found in usual[0].methods.items():
        np.testing.assert_array_equal(values(found), values(changed[0].methods[method]))
    assert not np.array_equal(
        *(each[1].methods["offline"]["phase"].values for each in (usual, changed))
    )


def test_two_operations_even_with_no_phase_in_common():
    for videos in (TRAINING[:2], [simulated(0, (0, 1)), simulated(1, (2, 3))]):
        found = [
            each.methods["offline"]
            for each in cross_validate(videos, "abcd", ["tool"], LAYOUT, folds=2)
        ]
        assert all(np.isfinite(values(each)).all() for each in found)
        assert scored(videos, videos)[0]["accuracy"] > 0.85


def test_a_phase_of_one_operation_is_named_and_one_of_none_is_not():
    training = [simulated(seed, count=5) for seed in range(3)]
    tested = [simulated(9, (0, 1, 2, 4, 3), count=5)]
    assert not np.array(scored(tested, training, 5)[0]["confusion"])[:, 4].any()
    training.append(simulated(4, (0, 1, 2, 4, 3), count=5))
    assert scored(tested, training, 5)[0]["by_class"]["e"]["recall"] > 0.6


def test_scattered_frames_teach_an_instrument_that_no_whole_operation_labels():
    unlabelled = [
        dataclasses.replace(video, instruments=np.full_like(video.instruments, UNKNOWN))
        for video in TRAINING[:3]
    ]
    scattered = [simulated(seed, ticks=None) for seed in (5, 6)]
    tested = [simulated(seed) for seed in (10, 11)]
    assert scored(tested, unlabelled)[0]["instruments"]["map"] < 0.6
    assert scored(tested, unlabelled + scattered)[0]["instruments"]["map"] > 0.85


def test_shards_give_nearly_the_readout_of_one_fit(monkeypatch):
    videos, features = [simulated(seed) for seed in range(24)], simulated(30).features()
    whole = frame_scores(
        readout.fit_readout(videos, 4, LAYOUT, np.zeros(0))[0], LAYOUT, features, 4
    )
    monkeypatch.setattr(readout, "_SHARD_OPERATIONS", 12)
    averaged, without = readout.fit_readout(videos, 4, LAYOUT, np.zeros(0))
    assert len(without) == 12
    assert (
        np.corrcoef(whole.ravel(), frame_scores(averaged, LAYOUT, features, 4).ravel())[0, 1] > 0.95
    )
