"""The viewer's state as the JSON that the page draws."""

import collections
import contextlib
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from input_pipeline.annotations.further_tracks import lane_name
from surgical_jax.errors import UserError
from surgical_jax.media.spans import Segment
from surgical_jax.timeline.timeline import SYNTHETIC_MODEL
from surgical_jax.timeline.track import INSTRUMENTS
from surgical_viewer.answers import read_answers
from surgical_viewer.catalogue import ListedCase
from surgical_viewer.downloads import predicted_lanes
from surgical_viewer.guiding import GuidedReviews
from surgical_viewer.reading.readings import coarse
from surgical_viewer.viewer import Viewer
from vidlpro_jax.labels.corrections import Corrections

Json = dict[str, Any]


def _segments(segments: Iterable[Segment]) -> list[Json]:
    return [{"start": x.start, "end": x.end, "label": x.label} for x in segments]


def corrections_view(viewer: Viewer, listed: ListedCase, corrections: Corrections) -> Json:
    labelled, segments = viewer.labels.find(listed), _segments(corrections.within(listed.seconds))
    lanes = {name: Corrections(its).within(listed.seconds) for name, its in corrections.lanes}
    return {
        "revision": corrections.revision,
        "reviewed": corrections.reviewed,
        "segments": None if corrections.stretches is None else segments,
        "tracks": {name: _segments(its) for name, its in lanes.items()},
        "guided": labelled and labelled.guided,
    }


def _row(viewer: Viewer, listed: ListedCase) -> Json:
    version, corrections = listed.version, viewer.labels.corrections(listed)
    state, reading = viewer.readings.state(listed), viewer.readings[listed]
    corrected, prediction = (
        corrections.stretches is not None,
        viewer.in_own_words(reading.prediction),
    )
    predicted = prediction.ribbon if prediction else []
    return {
        "id": listed.id,
        "name": listed.name,
        "parts": len(listed.case.parts),
        "uploaded": listed.uploaded,
        "seconds": listed.seconds,
        "footage": listed.footage,
        "state": state,
        "progress": {"read": 1.0, "unread": 0.0}.get(state, reading.progress),
        "problem": reading.problem,
        "corrected": corrected,
        "reviewed": corrections.reviewed,
        "ribbon": coarse(corrections.within(listed.seconds)) if corrected else predicted,
        "doubt": prediction.doubt if prediction and not prediction.partial else None,
        "revision": corrections.revision,
        "version": version,
    }


def row_view(viewer: Viewer, listed: ListedCase) -> Json:
    viewer.corrections()
    return _row(viewer, listed)


def _numbers(values: np.ndarray) -> list[float | None]:
    return [None if math.isnan(value) else round(value, 3) for value in values.tolist()]


def _prediction_view(viewer: Viewer, listed: ListedCase) -> Json | None:
    prediction = viewer.prediction(listed)
    if not (prediction and (timeline := prediction.timeline)):
        return None
    return {
        "segments": [segment._asdict() for segment in timeline.segments],
        "labels": prediction.labels,
        "edges": timeline.edges.tolist(),
        "confidence": _numbers(timeline.probabilities.max(axis=1)),
        "instruments": {name: _numbers(shares) for name, shares in timeline.instruments.items()},
        "tracks": {name: _segments(its) for name, its in predicted_lanes(timeline).items()},
        "track_labels": {name: x.labels for name, x in timeline.others.items() if x.exclusive},
        "chances": {
            lane_name(name, label): _numbers(shares)
            for name, track in timeline.others.items()
            if not track.exclusive and name != INSTRUMENTS
            for label, shares in track.columns().items()
        },
        "calibrated": timeline.calibrated,
        "look_ahead": timeline.settings["look_ahead"],
        "notices": [
            each for each in timeline.notices if each != SYNTHETIC_MODEL
        ],  # It has a banner.
        "partial": prediction.partial,
        "stale": viewer.readings.is_stale(prediction),
    }


def case_view(viewer: Viewer, listed: ListedCase) -> Json:
    """The row comes first. If the case changes meanwhile, its version makes the page ask again."""
    row, prediction = row_view(viewer, listed), _prediction_view(viewer, listed)
    found = viewer.readings[listed].outside
    outside = None if found is None else [{"start": start, "end": end} for start, end in found]
    answered = 0
    with contextlib.suppress(UserError, OSError):  # The review says what is wrong, once started.
        answered = len(read_answers(viewer.labels, listed))
    return row | {
        "prediction": prediction,
        "outside": outside,
        "corrections": corrections_view(viewer, listed, viewer.labels.corrections(listed)),
        "answered": answered,
    }


def review_view(viewer: Viewer, reviews: GuidedReviews, listed: ListedCase) -> Json:
    viewer.corrections()
    seconds, answers = listed.seconds or listed.measure(), read_answers(viewer.labels, listed)
    outcome, obstacle = None, ""
    try:
        found = reviews.outcome(listed, answers)
        outcome = found._asdict() | {"segments": [each._asdict() for each in found.segments]}
    except UserError as error:
        obstacle = viewer.catalogue.without_temporary_paths(str(error))
    return {
        "content": listed.content(),
        "seconds": seconds,
        "answers": [each._asdict() for each in answers],
        "outcome": outcome,
        "obstacle": obstacle,
    }


def session_view(viewer: Viewer, max_upload_mb: int) -> Json:
    session, settings, pitvqa = viewer.session, viewer.settings, viewer.session.pitvqa
    lanes = collections.defaultdict[str, dict[str | None, None]](dict)
    for name, segments in (x for each in viewer.corrections().values() for x in each.lanes):
        lanes[name] |= dict.fromkeys(each.label for each in segments)
    return {
        "synthetic": session.synthetic or any(model.synthetic for model in viewer.models.values()),
        "max_upload_mb": max_upload_mb,
        "labels_folder": str(viewer.labels.path),
        "labels_notices": list(viewer.labels.notices),
        "labels_problem": viewer.labels.problem,
        "phases": viewer.phases(),
        "tracks": {name: list(labels) for name, labels in lanes.items()},
        "own_phases": viewer.labels.naming.phases,
        "renames": viewer.labels.naming.renames,
        "last_merge": viewer.labels.last_merge,
        "sources": list(viewer.models),
        "settings": {name: value for name, value in vars(settings).items() if name != "prompts"},
        "search": bool(session.vidlpro),
        "ask": pitvqa
        and {
            "questions": sorted(pitvqa.known_questions),
            "referral": pitvqa.referral,
            "calibrated": pitvqa.calibrated,
            "clip_seconds": pitvqa.clip_seconds,
        },
    }


def fit_view(viewer: Viewer) -> Json:
    fit, plain = viewer.fit, viewer.catalogue.without_temporary_paths
    usable = viewer.catalogue.usable()  # First, as an upload may join them meanwhile.
    state, result, corrections = fit.state, fit.result, viewer.corrections()
    return {
        "state": state,
        "stage": fit.stage if state == "running" else "",
        "progress": fit.progress if state == "running" else None,
        "problem": plain(fit.problem),
        "reviewed": sum(corrections[x.id].reviewed for x in usable),
        "result": result and result | {"warnings": list(map(plain, result["warnings"]))},
    }


def state_view(viewer: Viewer, since: str, max_upload_mb: int) -> Json:
    fit, session = fit_view(viewer), session_view(viewer, max_upload_mb)
    waiting = len(viewer.readings.queue)
    token, whole, cases = viewer.catalogue.changed_since(since)
    return {
        "token": token,
        "whole": whole,
        "cases": [_row(viewer, listed) for listed in cases],
        "session": session,
        "fit": fit,
        "waiting": waiting,
    }
