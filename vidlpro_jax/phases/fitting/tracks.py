"""Fits a whole phase model: the recogniser of its phases, and one for each further track."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from surgical_jax.timeline.track import PHASES, TrackNames
from vidlpro_jax.phases.elapsed_time import ElapsedTimeBaseline, fit_elapsed_time
from vidlpro_jax.phases.fitting.start import Start
from vidlpro_jax.phases.fitting.training import fit_recogniser
from vidlpro_jax.phases.frame_scores import Layout
from vidlpro_jax.phases.labelled_features import LabelledFeatures
from vidlpro_jax.phases.recogniser import Recogniser
from vidlpro_jax.phases.tracks import Nesting, TrackModel, TrackModels

# Less of a step than this lies in a phase only because two boundaries were placed apart.
_LEAST_SHARE = 0.01
_TRUST = 0.7  # Steps are finer than phases, and so their recogniser knows more.
_TUNING_OPERATIONS = 12  # Tuning takes time as the square of the labels, and steps are many.


class Fitted(NamedTuple):
    recogniser: Recogniser
    baseline: ElapsedTimeBaseline
    tracks: TrackModels


def _nesting(
    videos: Sequence[LabelledFeatures], name: str, count: int, start: Start | None
) -> Nesting:
    labelled = [video for video in videos if (video.tracks[name] == 1).any()]
    phases = [np.eye(count)[video.phases] for video in labelled]
    frames = np.zeros((count, videos[0].tracks[name].shape[1]))
    for own, video in zip(phases, labelled, strict=True):
        frames += own.T @ (video.tracks[name] == 1)
    lengths = sum((own.sum(axis=0) for own in phases), np.zeros(count))[:, None]
    holds = (frames > _LEAST_SHARE * frames.sum(axis=0)) | (frames > lengths / 2)
    trust = _TRUST * len(labelled) / len(videos)
    if start and start.nesting:
        holds, trust = holds | (start.nesting.holds > 0), max(trust, float(start.nesting.trust))
    return Nesting(holds.astype(float), np.array(trust))


def fit_tracks(
    videos: Sequence[LabelledFeatures],
    count: int,
    layout: Layout,
    tracks: Mapping[str, TrackNames],
    starts: Mapping[str, Start],
) -> Fitted:
    """Of `count` phases. A track that no whole video shows is left out, unless it has a start."""
    main, models = fit_recogniser(videos, count, layout, starts.get(PHASES)), {}
    for name, (labels, exclusive) in tracks.items():
        start, own_count = starts.get(name), len(labels) if exclusive else count
        shown = [video for video in videos if (video.tracks[name] == 1).any()]
        is_shown = not all(video.scattered for video in shown)
        if start and start.is_unchanged and not is_shown:
            recogniser, baseline = start.recogniser, start.baseline
        elif is_shown or (start and not exclusive):
            own = [video.of_track(name, exclusive) for video in (shown if exclusive else videos)]
            recogniser = fit_recogniser(own, own_count, layout, start, _TUNING_OPERATIONS)
            baseline = fit_elapsed_time(own, own_count)
        else:
            continue
        nesting = _nesting(videos, name, count, start) if exclusive else None
        # All tracks have a value for the same frames.
        recogniser = recogniser._replace(familiar=main.familiar)
        models[name] = TrackModel(labels, recogniser, baseline, nesting)
    return Fitted(main, fit_elapsed_time(videos, count), models)
