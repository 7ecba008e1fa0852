"""The page's layout, and which action each control calls."""

import functools
from pathlib import Path
from typing import Any

import gradio as gr

from surgical_viewer import actions
from surgical_viewer.actions import View
from surgical_viewer.fragments import render
from surgical_viewer.session import Session, prompts_as_text
from vidlpro_jax.phases.model import PhaseModel

# Reports a click on the ribbon, or on anything with a time.
_JUMP = """
element.addEventListener('click', (event) => {
    const timed = event.target.closest('[data-time]'),
        ribbon = event.target.closest('.ribbon, .presence');
    if (timed) trigger('click', {time: Number(timed.dataset.time)});
    if (ribbon) {
        const box = ribbon.getBoundingClientRect();
        trigger('click', {time: ribbon.dataset.seconds * (event.clientX - box.left) / box.width});
    }
});
"""
_AT_ONCE: dict[str, Any] = {"show_progress": "hidden", "trigger_mode": "always_last"}


def _fragment(name: str, value: str = "", **options: Any) -> Any:
    style = {"elem_id": name, "elem_classes": "fragment", "apply_default_css": False}
    return gr.HTML(value, js_on_load=_JUMP, **style, **options)


class _Player:
    """The picture, the ribbon and the controls that move through a video."""

    def __init__(self, session: Session, view: Any) -> None:
        self.view = view
        self.screen = _fragment("screen", actions.screen(View()))
        with gr.Row(elem_id="controls"):
            back, play, forward = (
                gr.Button(text, size="sm", scale=0, min_width=100)
                for text in ("Back 10 s", "Play", "Forward 10 s")
            )
            self.slider = gr.Slider(
                0, 1, 0, step=1, label="Second", buttons=[], container=False, elem_id="time"
            )
        has_phases = bool(session.vidlpro or session.phase_model)
        self.ribbon = _fragment("ribbon", min_height=60, visible=has_phases)
        self._shown = [self.screen, self.ribbon, self.slider]
        timer, playing = gr.Timer(1, active=False), gr.State(False)

        def slide(view: View, time: float) -> tuple:
            return self._go(view, time)[:2]

        def toggle(was_playing: bool) -> tuple:
            now = not was_playing
            return now, gr.Timer(active=now), "Pause" if now else "Play"

        self.slider.input(slide, [view, self.slider], self._shown[:2], **_AT_ONCE)
        for event, seconds in ((back.click, -10), (forward.click, 10), (timer.tick, 1)):
            event(functools.partial(self._skip, seconds), view, self._shown, **_AT_ONCE)
        play.click(toggle, playing, [playing, timer, play], **_AT_ONCE)
        self.follow_clicks(self.ribbon)

    @staticmethod
    def _go(view: View, time: float) -> tuple:
        actions.go_to(view, time)
        return actions.screen(view), actions.ribbon(view), view.time

    def _skip(self, seconds: int, view: View) -> tuple:
        return self._go(view, view.time + seconds)

    def follow_clicks(self, fragment: Any) -> None:
        def jump(view: View, event: gr.EventData) -> tuple:
            return self._go(view, event.time)

        fragment.click(jump, self.view, self._shown, **_AT_ONCE)


def _reading(progress: Any) -> Any:
    return functools.partial(progress, desc="Reading the video")


def _phases_tab(session: Session, player: _Player) -> dict[str, Any]:
    """Returns the listener that draws the ribbon."""
    with gr.Tab("Phases"):
        descriptions = gr.Textbox(
            prompts_as_text(session.prompts),
            label="Phase descriptions",
            info="One on each line: the phase, a colon, and what is to be seen. "
            "A phase may have several lines. The ribbon follows as you type.",
            lines=12,
            max_lines=12,
            autoscroll=False,
        )
        smooth = gr.Slider(0, 120, 0, step=1, label="Smoothing, in seconds", buttons=[])

    def draw(view: View, text: str, seconds: float, progress: Any = gr.Progress()) -> str:  # noqa: B008
        return actions.find_phases(session, view, text, seconds, _reading(progress))

    inputs = [player.view, descriptions, smooth]
    listener = {"fn": draw, "inputs": inputs, "outputs": player.ribbon, "concurrency_id": "vidlpro"}
    gr.on([descriptions.change, smooth.change], **listener, **_AT_ONCE)
    return listener


def _fitted_phases_tab(model: PhaseModel, player: _Player) -> dict[str, Any]:
    with gr.Tab("Phases"):
        causal = gr.Checkbox(
            label="Causal", info="Judge each moment only from the video before it, as if live."
        )

    def draw(view: View, live: bool, progress: Any = gr.Progress()) -> str:  # noqa: B008
        return actions.find_fitted_phases(model, view, live, _reading(progress))

    inputs = [player.view, causal]
    listener = {"fn": draw, "inputs": inputs, "outputs": player.ribbon, "concurrency_id": "vidlpro"}
    causal.change(**listener, **_AT_ONCE)
    return listener


def _search_tab(session: Session, player: _Player) -> Any:
    with gr.Tab("Search"):
        text = gr.Textbox(label="What are you looking for?", max_lines=1)
        button = gr.Button("Find it", variant="primary")
        moments = _fragment("moments", min_height=80)

    def search(view: View, text: str, progress: Any = gr.Progress()) -> str:  # noqa: B008
        return actions.search(session, view, text, _reading(progress))

    gr.on(
        [text.submit, button.click], search, [player.view, text], moments, concurrency_id="vidlpro"
    )
    player.follow_clicks(moments)
    return moments


def _ask_tab(session: Session, player: _Player, known: list[str]) -> Any:
    with gr.Tab("Ask"):
        examples = gr.Dropdown(
            sorted(known),
            value=None,
            label="Questions that the model has learnt",
            info="Other wordings may be referred.",
            visible=bool(known),
        )
        question = gr.Textbox(label="Your question about this frame", max_lines=1)
        button = gr.Button("Ask about this frame", variant="primary")
        answer = _fragment("answer", min_height=80)
    ask, inputs = functools.partial(actions.ask, session), [player.view, question]
    gr.on([question.submit, button.click], ask, inputs, answer)
    examples.input(lambda text: text, examples, question, **_AT_ONCE).then(ask, inputs, answer)
    return answer


def build_app(session: Session, max_upload_mb: int) -> Any:
    with gr.Blocks(title="Surgical viewer", analytics_enabled=False, fill_width=True) as app:
        view, results, drawing = gr.State(View()), [], None
        gr.HTML(render("header", session.synthetic), elem_id="header")
        with gr.Row():
            with gr.Column(scale=3):
                player = _Player(session, view)
            with gr.Column(scale=2):
                names = list(session.videos)
                chosen = gr.Dropdown(names, label="Video", container=False, visible=bool(names))
                label = f"Open a file of up to {max_upload_mb:,} MB"
                upload = gr.File(label=label, height=84, elem_id="upload")
                if session.vidlpro:
                    drawing = _phases_tab(session, player)
                    results.append(_search_tab(session, player))
                if session.phase_model:
                    drawing = _fitted_phases_tab(session.phase_model, player)
                if session.pitvqa:
                    results.append(_ask_tab(session, player, session.pitvqa.known_questions))

        def opened(view: View, path: str | Path) -> tuple:
            screen = actions.open_video(view, Path(path))
            last = view.recording.last_second if view.recording else 0
            return screen, "", gr.Slider(value=0, maximum=max(last, 1)), *[""] * len(results)

        # The page sends a name from the list, and never a path.
        def choose(view: View, name: str) -> tuple:
            return opened(view, session.videos[name])

        def receive(view: View, path: str) -> tuple:
            return *opened(view, path), None, None

        shown = [player.screen, player.ribbon, player.slider, *results]
        openings = [upload.upload(receive, [view, upload], [*shown, chosen, upload])]
        if names:
            openings.append(gr.on([app.load, chosen.input], choose, [view, chosen], shown))
        if drawing:
            for opening in openings:
                opening.then(**drawing)
    return app
