"""A few-shot linear probe: logistic regression on frozen embeddings."""

from collections.abc import Callable, Sequence

import numpy as np
import scipy.optimize
import scipy.special


def draw_shots(labels: Sequence[str], shots: int, seed: int) -> list[int]:
    """The sorted indices of `shots` random examples of each label, or of all that it has."""
    rng, names = np.random.default_rng(seed), np.asarray(labels)
    draws = (rng.permutation(np.flatnonzero(names == name))[:shots] for name in np.unique(names))
    return sorted(int(index) for draw in draws for index in draw)


def fit_probe(
    features: np.ndarray, targets: np.ndarray, classes: int
) -> Callable[[np.ndarray], np.ndarray]:
    """A function from embeddings to [n, classes] probabilities, 0 for a class it never saw.

    Features are standardised and the L2 penalty is scikit-learn's default. Nothing is tuned.
    """
    seen, targets = np.unique(targets, return_inverse=True)
    mean, spread = features.mean(axis=0, dtype=float), features.std(axis=0, dtype=float) + 1e-8
    one_hot = np.eye(len(seen))[targets]

    def with_bias(rows: np.ndarray) -> np.ndarray:
        return np.column_stack([(rows - mean) / spread, np.ones(len(rows))])

    inputs = with_bias(features)
    shape = inputs.shape[1], len(seen)

    def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights = flat.reshape(shape)
        penalised = np.vstack([weights[:-1], np.zeros(len(seen))])
        log_p = scipy.special.log_softmax(inputs @ weights, axis=1)
        loss = 0.5 * np.sum(penalised**2) - np.sum(one_hot * log_p)
        return loss, (penalised + inputs.T @ (np.exp(log_p) - one_hot)).ravel()

    fit = scipy.optimize.minimize(
        loss_and_gradient, np.zeros(shape).ravel(), jac=True, method="L-BFGS-B"
    )

    def predict(rows: np.ndarray) -> np.ndarray:
        probabilities = np.zeros((len(rows), classes))
        probabilities[:, seen] = scipy.special.softmax(with_bias(rows) @ fit.x.reshape(shape), 1)
        return probabilities

    return predict
