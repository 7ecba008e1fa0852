"""Simulated frame features along the real order and timing of operations.

A feature is its phase's mean, blurred across the change of phase and absent while the view shows
nothing telling, plus four kinds of noise: the patient's, that of one phase in that patient, a slow
drift of the scene, and each frame's own.
"""

from pathlib import Path

import numpy as np
import scipy.ndimage
import scipy.signal

from input_pipeline.phases.label_files import read_phase_file
from vidlpro_jax.phases.frame_scores import Layout

WIDTH = 64
LAYOUT = Layout(WIDTH, WIDTH, WIDTH)
_PHASE_SPREAD = 0.55
_PATIENT, _PHASE_IN_PATIENT, _DRIFT, _FRAME = 0.7, 0.3, 0.7, 0.8
_DRIFT_SECONDS, _FRAME_SECONDS, _BLUR_SECONDS = 90, 2, 4
_UNTELLING_SHARE, _UNTELLING_SECONDS = 0.2, 15
_NEIGHBOUR_LIKENESS = 0.5


def read_sequences(folder: Path) -> list[np.ndarray]:
    """The phase at each second of each operation, from a label file an operation."""
    files = [read_phase_file(path).labels for path in sorted(folder.iterdir())]
    names = sorted({label for labels in files for label in labels.values()})
    return [np.array([names.index(labels[frame]) for frame in sorted(labels)]) for labels in files]


def _correlated(rng: np.random.Generator, shape: tuple[int, ...], carry: float) -> np.ndarray:
    """Noise of variance 1, in which a row has the correlation `carry` with the one before."""
    steps = rng.standard_normal(shape)
    steps[1:] *= np.sqrt(1 - carry**2)
    return scipy.signal.lfilter([1], [1, -carry], steps, axis=0)


def simulate(phases: np.ndarray, count: int, seed: int, world: int = 0) -> np.ndarray:
    """float16 [seconds, WIDTH] for one operation. Those of one `world` share their phase means."""
    means = _correlated(np.random.default_rng([0, world]), (count, WIDTH), _NEIGHBOUR_LIKENESS)
    rng, shape = np.random.default_rng([1, world, seed]), (len(phases), WIDTH)
    own = _PHASE_SPREAD * means + _PHASE_IN_PATIENT * rng.standard_normal(means.shape)
    mixture = scipy.ndimage.gaussian_filter1d(np.eye(count)[phases], _BLUR_SECONDS, axis=0)
    view = _correlated(rng, (len(phases), 1), np.exp(-1 / _UNTELLING_SECONDS))
    features = (mixture @ own) * (view > np.quantile(view, _UNTELLING_SHARE))
    features += _PATIENT * rng.standard_normal(WIDTH)
    features += _DRIFT * _correlated(rng, shape, np.exp(-1 / _DRIFT_SECONDS))
    features += _FRAME * _correlated(rng, shape, np.exp(-1 / _FRAME_SECONDS))
    return features.astype(np.float16)
