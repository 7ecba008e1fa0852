import numpy as np
import pytest
import scipy.stats
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from vidlpro_jax.evaluation.phase_metrics import phase_scores
from vidlpro_jax.evaluation.predict import draw_shots, fit_probe

LABELS = list("abcdef")
ORACLES = {
    "precision": metrics.precision_score,
    "recall": metrics.recall_score,
    "f1": metrics.f1_score,
    "jaccard": metrics.jaccard_score,
}
# Some classes are never true, some never predicted, and one is neither.
ROWS = st.lists(st.tuples(*map(st.sampled_from, ("abcd", "bcde", "xyz"))), min_size=1, max_size=30)


def macro(truth, predicted):
    scores = {n: f(truth, predicted, average="macro", zero_division=0) for n, f in ORACLES.items()}
    return scores | {"accuracy": metrics.accuracy_score(truth, predicted)}


@settings(max_examples=25)
@given(ROWS)
def test_scores_and_their_baseline_agree_with_scikit_learn(rows):
    truth, predicted, videos = map(np.array, zip(*rows, strict=True))
    scores = phase_scores(truth, predicted, videos, LABELS)
    constant = scores["baselines"]["majority"]
    assert (truth == constant["label"]).sum() == max((truth == label).sum() for label in LABELS)
    for found, guesses in (scores, predicted), (constant, np.full(len(truth), constant["label"])):
        by_video = [macro(truth[videos == v], guesses[videos == v]) for v in set(videos)]
        for name, value in macro(truth, guesses).items():
            assert found[name] == pytest.approx(value)
            assert found[f"video_{name}"] == pytest.approx(np.mean([v[name] for v in by_video]))
    assert scores["count"] == len(rows)
    assert scores["confusion"] == metrics.confusion_matrix(truth, predicted, labels=LABELS).tolist()
    present = sorted({*truth, *predicted})
    for name, oracle in ORACLES.items():
        expected = oracle(truth, predicted, labels=present, average=None, zero_division=0)
        assert [scores["by_class"][label][name] for label in present] == pytest.approx(expected)
        assert scores["by_class"]["f"][name] is None


def test_a_class_is_averaged_over_the_videos_in_which_it_occurs():
    scores = phase_scores(list("aabbb"), list("abbbb"), list("xxxyy"), ["a", "b"])
    assert scores["by_class"]["a"]["video_recall"] == 0.5
    assert scores["by_class"]["b"]["video_precision"] == 0.75


def test_intervals_resample_videos_and_not_frames():
    def interval(videos):
        names = np.repeat(np.arange(videos), 500)
        return phase_scores(names * 0, names % 2, names, ["a", "b"])["intervals"]

    assert interval(4) is None
    assert interval(5)
    assert interval(10)["accuracy"] == pytest.approx(
        scipy.stats.ttest_1samp([0, 1] * 5, 0).confidence_interval()
    )


def test_the_probe_is_scikit_learns_logistic_regression():
    rng = np.random.default_rng(0)
    targets = rng.choice([0, 2, 3], 40)
    features = rng.normal(size=(40, 8)) * 0.1 + np.eye(8)[targets] * 0.2
    oracle = make_pipeline(StandardScaler(), LogisticRegression(tol=1e-8)).fit(features, targets)
    unseen = rng.normal(size=(10, 8)) * 0.1
    found = fit_probe(features, targets, classes=4)(unseen)
    np.testing.assert_allclose(found[:, [0, 2, 3]], oracle.predict_proba(unseen), atol=1e-3)
    assert not found[:, 1].any()


def test_shots_are_balanced_and_seeded():
    labels = ["a"] * 50 + ["b"] * 2
    shots = draw_shots(labels, 3, seed=0)
    assert [labels[index] for index in shots] == list("aaabb")
    assert shots == draw_shots(labels, 3, seed=0) != draw_shots(labels, 3, seed=1)
