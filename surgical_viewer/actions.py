"""What each control does. A user's mistake comes back as a message, in the place of the result."""

import dataclasses
from collections.abc import Callable
from pathlib import Path

from surgical_jax.errors import UserError
from surgical_viewer.fragments import render
from surgical_viewer.session import Recording, Session, open_recording, prompts_from_text
from vidlpro_jax.inference.search import search_recording
from vidlpro_jax.inference.sliding_windows import Progress
from vidlpro_jax.inference.timeline import Timeline, phase_timeline
from vidlpro_jax.phases.model import PhaseModel

_SCREEN_SHORT_SIDE, _THUMBNAIL_SHORT_SIDE = 720, 160
_MOMENTS = 6


@dataclasses.dataclass
class View:
    """What one browser tab is looking at."""

    recording: Recording | None = None
    time: int = 0
    timeline: Timeline | None = None
    timeline_problem: str = ""


def _explained(view: View, work: Callable[[Recording], str]) -> str:
    if view.recording is None:
        return render("problem", "Open a video first.")
    try:
        return work(view.recording)
    except UserError as error:
        return render("problem", str(error))


def open_video(view: View, path: Path) -> str:
    """Returns the screen."""
    view.recording, view.time, view.timeline, view.timeline_problem = None, 0, None, ""
    try:
        view.recording = open_recording(path)
    except UserError as error:
        return render("problem", str(error).replace(str(path), path.name))
    return screen(view)


def go_to(view: View, time: float | None) -> None:
    view.time = view.recording.within(time) if view.recording else 0


def screen(view: View) -> str:
    def show(recording: Recording) -> str:
        time = view.time
        return render("screen", recording, time, recording.frame(time, _SCREEN_SHORT_SIDE))

    return _explained(view, show) if view.recording else render("nothing_open")


def ribbon(view: View) -> str:
    if view.timeline:
        return render("ribbon", view.timeline, view.time)
    return render("problem", view.timeline_problem) if view.timeline_problem else ""


def _new_ribbon(view: View, find: Callable[[Path], Timeline]) -> str:
    if recording := view.recording:
        timeline, problem = None, ""
        try:
            timeline = find(recording.path)
        except UserError as error:
            problem = str(error)
        if view.recording is recording:  # Another video may have been opened meanwhile.
            view.timeline, view.timeline_problem = timeline, problem
    return ribbon(view)


def find_phases(
    session: Session, view: View, descriptions: str, smooth: float, progress: Progress
) -> str:
    """Returns the ribbon. Only the first call for a video reads it."""

    def find(video: Path) -> Timeline:
        assert session.vidlpro
        prompts = prompts_from_text(descriptions)
        return phase_timeline(
            session.vidlpro, video, prompts, smooth=smooth or 0, progress=progress
        )

    return _new_ribbon(view, find) if session.vidlpro else ribbon(view)


def find_fitted_phases(model: PhaseModel, view: View, causal: bool, progress: Progress) -> str:
    return _new_ribbon(view, lambda video: model.phases(video, causal=causal, progress=progress))


def search(session: Session, view: View, text: str, progress: Progress) -> str:
    def show(recording: Recording) -> str:
        assert session.vidlpro
        if not text.strip():
            raise UserError("Type what you are looking for.")
        moments = search_recording(
            session.vidlpro, recording.path, text, _MOMENTS, progress=progress
        )
        found = [(each, recording.frame(each.time, _THUMBNAIL_SHORT_SIDE)) for each in moments]
        return render("moments", text, found)

    return _explained(view, show)


def ask(session: Session, view: View, question: str) -> str:
    def show(recording: Recording) -> str:
        assert session.pitvqa
        time = view.time
        (reply,) = session.pitvqa.ask(recording.frame(time), question)
        return render("answer", reply, time, session.pitvqa.referral)

    return _explained(view, show)
