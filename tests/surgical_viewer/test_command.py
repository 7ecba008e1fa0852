"""The real command, in a process of its own."""

import shutil
from pathlib import Path

import pytest

import pitvqa_jax
import vidlpro_jax
from input_pipeline import synthetic
from surgical_jax.media.video import Recording
from surgical_viewer.command import main
from surgical_viewer.server import shown_in_browser
from surgical_viewer.session import default_labels, named_cases
from tests.support.viewer import running_viewer
from tests.support.viewer_command import started, taken_port

pytestmark = pytest.mark.integration


def test_it_gives_what_both_trained_models_give_in_python(tiny_run, tmp_path):
    video, runs = (
        synthetic.write_operation(tmp_path, fps=1),
        {m: tiny_run(m)[1] for m in ("vidlpro", "pitvqa")},
    )
    flags = [f"--{model}={run}" for model, run in runs.items()]
    with started(tmp_path, *flags, "--prompts=prompts.csv", "--labels=labels") as viewer:
        case, session = viewer.upload(video).json()["id"], viewer.get("/api/state")["session"]
        segments = viewer.read(video.name)["prediction"]["segments"]
        found = viewer.post("/api/search", {"text": "the knife", "case": case})["moments"]
        question = session["ask"]["questions"][0]
        reply = viewer.post("/api/ask", {"case": case, "time": 10.5, "question": question})
        too_long = {"case": case, "time": 0, "question": "why " * 500}
        assert "too long" in viewer.request("POST", "/api/ask", too_long).json()["error"]
    assert session["synthetic"] and session["labels_folder"] == str(tmp_path / "labels")

    vidlpro = vidlpro_jax.load(runs["vidlpro"])
    timeline = vidlpro.phases(video, tmp_path / "prompts.csv", cache=False)
    assert [(s["end"], s["label"]) for s in segments] == [
        (s.end, s.label) for s in timeline.segments
    ]
    moments = vidlpro.search(video, "the knife", 6, cache=False)
    assert [moment["time"] for moment in found] == [moment.time for moment in moments]
    [expected] = pitvqa_jax.load(runs["pitvqa"]).ask(Recording(video).frame_at(10_500), question)
    assert (reply["answer"], reply["reason"]) == (expected.answer, expected.reason)
    assert reply["entropy"] == pytest.approx(expected.entropy, abs=1e-4)


def test_mistakes_that_show_only_at_the_start_exit_2(tmp_path, capsys):
    (tmp_path / "bad").mkdir()
    (tmp_path / "bad" / "labels.csv").write_text("video,start,end,label\na.mp4,5,4,x\n")
    with taken_port() as port:
        for flag, message in (
            (f"--labels={tmp_path / 'good'}", f"Port {port} is in use"),
            (f"--labels={tmp_path / 'bad'}", "line 2"),
            (f"--timelines={tmp_path}", "not an archive"),
        ):
            assert main([flag, f"--port={port}", "--no_browser"]) == 2
            assert message in capsys.readouterr().err


def test_each_folder_of_videos_has_a_lasting_home_for_its_labels(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    for folder in ("knees/2025", "hips"):
        (tmp_path / folder).mkdir(parents=True)
    (home := default_labels([tmp_path / "knees"])).mkdir(parents=True)
    assert home.is_relative_to(tmp_path / "data") and default_labels([tmp_path / "hips"]) != home
    assert default_labels([tmp_path / "knees/2025/a.mp4"]) == home


def test_a_moved_folder_of_videos_takes_its_labels_along(tmp_path, colour_videos, monkeypatch):
    def home(folder):
        return default_labels([folder], cases=named_cases([folder]).values())

    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    videos = shutil.copytree(colour_videos, tmp_path / "knees")
    with running_viewer(tmp_path, [videos], labels=home(videos)) as viewer:
        for name in ("a.mp4", "b.mp4"):
            viewer.correct(name, [(0, 20, "red")], reviewed=True)
    (tmp_path / "hips").mkdir()
    shutil.copy(videos / "a.mp4", tmp_path / "hips")
    assert not home(tmp_path / "hips").exists()
    moved = videos.rename(tmp_path / "knees-2025")
    with running_viewer(tmp_path, [moved], labels=home(moved)) as viewer:
        assert viewer.get("/api/state")["fit"]["reviewed"] == 2


def test_the_browser_s_command_line_does_not_show_the_token(monkeypatch):
    opened = []
    monkeypatch.setattr("webbrowser.open", opened.append)
    with shown_in_browser("http://127.0.0.1:1/secret/"):
        page = Path(opened[0].removeprefix("file://"))
        assert "secret" in page.read_text() and not page.stat().st_mode & 0o077
    assert "secret" not in opened[0] and not page.exists()
