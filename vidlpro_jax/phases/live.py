"""Follows an operation as it happens, and leaves its timeline."""

import dataclasses
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from surgical_jax.encoders.encoding import Encoded
from surgical_jax.encoders.frames import step_times_ms
from surgical_jax.errors import UserError
from surgical_jax.media.cases.case import as_case, safe_name
from surgical_jax.media.live import LiveVideo
from surgical_jax.timeline.timeline import Timeline
from vidlpro_jax.phases.model import Estimate, FittedPredictor


def follow(
    predictor: FittedPredictor,
    video: LiveVideo,
    report: Callable[[Estimate, bool], object],
    keep: Callable[[Timeline], object],
) -> None:
    """`report` gets each step's estimate, and whether that step had a picture.

    However it ends, `keep` then gets the causal timeline up to the last picture.
    """
    stream, encoder, blank = predictor.stream(), predictor.encoder, bytearray()
    # Compiled first, or the operation's first seconds would be dropped.
    encoder.live(np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8))
    with tempfile.TemporaryFile() as file:  # An operation's features would fill the memory.
        try:
            for frame in video:
                file.write((vector := encoder.live(frame)).tobytes())
                blank.append(bool(np.isnan(vector[0])))
                report(stream.push_features(vector), not blank[-1])
        finally:
            if blank:
                file.flush()
                rows = np.memmap(file, encoder.vector_type, "r", 0, (len(blank), encoder.width))
                keep(_timeline(predictor, video, rows, blank))
    if not blank:
        raise UserError(f"{video.name} gave no picture.")


def _timeline(
    predictor: FittedPredictor, video: LiveVideo, rows: np.ndarray, blank: bytearray
) -> Timeline:
    step = predictor.settings["step"]
    duration_ms = round(1000 * min(video.seconds, len(rows) * step))
    times = step_times_ms(duration_ms, step)[: len(rows)]
    encoded = Encoded.of(times, duration_ms, rows[: len(times)], list(blank))
    case = as_case(Path(video.name if video.is_file else safe_name(video.name)))
    timeline = predictor.timeline(case, encoded, duration_ms / 1000)
    dropped = f"{video.dropped:,} of {len(times):,} frames were dropped, to keep up."
    notices = [*timeline.notices, *[dropped] * bool(video.dropped)]
    return dataclasses.replace(timeline, notices=notices)
