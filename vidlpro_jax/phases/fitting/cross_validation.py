"""Cross-validation by operation. Each fold's model is fitted and tuned without that fold."""

from collections.abc import Sequence

from tqdm import tqdm

from surgical_jax.errors import UserError
from vidlpro_jax.phases.clock import fit_clock
from vidlpro_jax.phases.fitting.scores import Prediction, predict
from vidlpro_jax.phases.fitting.training import fit_recogniser
from vidlpro_jax.phases.labelled_features import LabelledFeatures

_ONE_EACH_UP_TO, _USUAL_FOLDS = 8, 5


def fold_count(operations: int, asked: int | None) -> int:
    if asked is None:
        return operations if operations <= _ONE_EACH_UP_TO else _USUAL_FOLDS
    if not 2 <= asked <= operations:
        raise UserError(
            f"--folds is {asked}, and there are {operations} whole operations. Give 2 to "
            f"{operations}, or leave it out."
        )
    return asked


def cross_validate(
    videos: Sequence[LabelledFeatures], phase_count: int, folds: int
) -> list[Prediction]:
    """For every whole video. Scattered frames are not tested, but leave with their operation."""
    operations = sorted({video.operation for video in videos if not video.scattered})
    found = {}
    for fold in tqdm(range(folds), "Cross-validation", unit="fold", leave=False, disable=None):
        held_out = set(operations[fold::folds])
        training = [video for video in videos if video.operation not in held_out]
        recogniser, clock = fit_recogniser(training, phase_count), fit_clock(training, phase_count)
        for video in videos:
            if video.operation in held_out and not video.scattered:
                found[video] = predict(recogniser, clock, video)
    return [found[video] for video in videos if video in found]
