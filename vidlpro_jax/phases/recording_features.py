"""A backbone's features for each step of a recording, from the cache where it has them."""

import logging
import math
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from surgical_jax.media.cases import as_case
from surgical_jax.media.gaps import Gap, describe_gaps, merged
from surgical_jax.media.read_ahead import read_ahead
from surgical_jax.media.sources import sampled_hash
from surgical_jax.media.video import Recording
from surgical_jax.storage.files import read_json, write_json
from vidlpro_jax.inference.sliding_windows import Progress
from vidlpro_jax.phases import features
from vidlpro_jax.phases.backbone import Backbone

logger = logging.getLogger(__name__)

Rows = Iterator[np.ndarray]


def step_edges(duration: float, step: float) -> np.ndarray:
    """In seconds, the start of each step and the end of the last, which may pass the duration."""
    return np.arange(max(math.ceil(duration / step - 1e-6), 1) + 1) * step


def _counted(
    frames: Iterator[features.Frame], name: str, count: int, progress: Progress | None
) -> Iterator[features.Frame]:
    bar = tqdm(frames, name, count, leave=False, unit="frame", disable=None)
    for tick, frame in enumerate(bar):
        if progress:
            progress(tick / count)
        yield frame


def recording_features(
    backbone: Backbone,
    preprocessing: Mapping[str, Any],
    recording: Recording,
    times: np.ndarray,
    folder: Path,
    progress: Progress | None = None,
    watch: Callable[[Rows], Rows] | None = None,
) -> tuple[np.ndarray, list[Gap]]:
    """float16 [times, width], mapped from its file in `folder`, and the recording's gaps.

    `times` are in seconds. Rows that have to be computed pass through `watch` on their way.
    """
    times_ms = np.rint(1000 * times)
    read_as = repr((sampled_hash(recording.source), sorted(preprocessing.items())))
    path = features.features_path(folder, backbone, [read_as.encode(), times_ms.tobytes()])
    shape, gaps_file = (len(times_ms), backbone.width), path.with_suffix(".json")
    if not (features.is_kept(path, shape) and gaps_file.is_file()):
        if progress:
            progress(0.0)
        # Frames are read at full size, and so are prepared exactly as a stream's frames are.
        stored = (features.as_stored(frame, preprocessing) for frame in recording.frames(times_ms))
        with read_ahead(stored) as ready:
            frames = _counted(ready, as_case(recording.source).path.name, len(times), progress)
            rows = features.frame_features(backbone, frames)
            features.write_features(path, shape, watch(rows) if watch else rows)
        write_json(gaps_file, recording.gaps)
    if gaps := merged(read_json(gaps_file)):
        logger.warning("%s", describe_gaps(recording.source, gaps))
    return features.read_features(path), gaps
