"""What predicts the phases: descriptions, a phase model, or a model fitted from corrections."""

import csv

import numpy as np
import pytest
from playwright.sync_api import expect

from surgical_jax.storage.files import write_text
from surgical_jax.timeline.timeline import track_csv
from surgical_jax.timeline.track import INSTRUMENTS
from tests.support.colour_model import COLOURS
from tests.support.labelled_operations import frames_of, in_order
from tests.support.numbered_videos import write_video
from tests.support.viewer import SlowColourModel
from tests.support.viewer_tab import MARKUP
from vidlpro_jax.labels.folder import LabelFolder

pytestmark = pytest.mark.integration


def ends(timeline):
    return [(segment.label, segment.end) for segment in timeline.segments]


def test_the_ribbon_follows_the_descriptions_as_they_are_typed(serve, visit):
    model = SlowColourModel()
    with serve(vidlpro=model) as viewer, visit(viewer, refusals=[400]) as tab:
        tab.expect_ribbon(("red", 20), ("green", 50), ("blue", 80))
        expect(tab["#phase-note"]).to_contain_text("not a probability")
        tab.show("Model")
        descriptions = tab.page.get_by_label("Phase descriptions")
        model.texts.hold()
        descriptions.fill("early")
        model.texts.wait_until_blocked()
        descriptions.fill(f"=1+1: red\n{MARKUP}: green and blue")
        model.texts.release()
        tab.expect_ribbon(("=1+1", 20), (MARKUP, 80))

        descriptions.fill(": red")
        descriptions.blur()
        expect(tab["#settings-problem"]).to_contain_text("Line 1 needs the name of a phase")
        tab.after_a_poll()
        expect(descriptions).to_have_value(": red")
        tab.show("Phases")
        rows = csv.DictReader(tab.download("table (CSV)").splitlines())
        assert [row["label"] for row in rows] == ["'=1+1", MARKUP]

        tab.show("Model")
        tab.page.get_by_label("Smoothing").fill("120")
        tab.expect_ribbon((MARKUP, 80))
        assert len(model.shapes_seen) == 80  # The video was read once.


def test_the_ribbon_follows_the_descriptions_while_the_case_is_read(serve, visit):
    model = SlowColourModel()
    model.videos.hold(after=34)
    with serve(vidlpro=model) as viewer, visit(viewer) as tab:
        tab.expect_ribbon(("red", 20), ("green", 32), (None, 80))
        tab.show("Model")
        tab["#descriptions"].fill("one: red\ntwo: green and blue")
        tab.expect_ribbon(("one", 20), ("two", 32), (None, 80))
        model.videos.hold(after=24)
        tab.expect_ribbon(("one", 20), ("two", 56), (None, 80))
        tab.expect_phases("one", "two")
        model.videos.release()
        tab.expect_ribbon(("one", 20), ("two", 80))
    assert model.videos.passed == 80


def test_a_fit_that_loses_to_its_control_says_so(serve, visit, tmp_path, monkeypatch):
    control = {"name": "Elapsed time alone", "accuracy": 0.7, "f1": 0.6}
    result = {"accuracy": 0.5, "f1": 0.4, "control": control, "tested": "Tested", "warnings": []}
    monkeypatch.setattr("surgical_viewer.fitting.job.read_fitted", lambda folder: (None, result))
    report = LabelFolder(tmp_path / "labels").path / "model/report.html"
    write_text(report, "<style>h1 { color: red }</style><h1>Phase model</h1>")
    with serve() as viewer, visit(viewer) as tab:
        expect(tab["#fit-result .problem"]).to_contain_text("no better than its control")
        with tab.page.context.expect_page() as opened:
            tab.page.get_by_role("link", name="The full report").click()
        expect(opened.value.locator("h1")).to_have_css("color", "rgb(255, 0, 0)")
        opened.value.close()


def test_a_phase_model_draws_its_phases_and_instruments(serve, visit, phase_model, operations):
    model, video = phase_model, operations / "a.mp4"
    offline, causal = (model.phases(video, causal=each, cache=False) for each in (False, True))
    with serve([video], vidlpro=model) as viewer, visit(viewer) as tab:
        tab.expect_ribbon(*ends(offline))
        expect(tab.page.get_by_role("tab")).to_have_text(["Phases", "Model", "Search", "Keys"])
        expect(tab["#phase-note"]).to_contain_text("Confidence")
        expect(tab["#instruments span"]).to_have_text(["probe"])
        assert tab["#instruments .lane"].bounding_box()["x"] == tab["#ribbon"].bounding_box()["x"]
        shades = tab.pixels("#instruments .lane")[5, :, 0]
        middles = [shades[int((second + 0.5) * len(shades) / 65)] for second in range(65)]
        assert np.corrcoef(middles, offline.instruments["probe"])[0, 1] < -0.99
        assert tab.download("instruments (CSV)").splitlines() == (
            track_csv(offline.tracks[INSTRUMENTS]).splitlines()
        )

        heights = [tab["#video"].bounding_box()["height"]]
        for button in ("Hide instruments", "Instruments"):
            tab.click(button)
            heights.append(tab["#video"].bounding_box()["height"])
        assert heights[1] > heights[0] == heights[2]
        assert np.array_equal(tab.pixels("#instruments .lane")[5, :, 0], shades)

        tab.show("Model")
        expect(tab["#look-ahead"]).to_contain_text("the whole video")
        tab.page.get_by_label("Causal").check()
        expect(tab["#look-ahead"]).to_contain_text("only the past")
        tab.expect_ribbon(*ends(causal))


def test_correcting_two_cases_and_fitting_improves_a_third(serve, visit, tower, tmp_path):
    lengths = {"a.mp4": (20, 30, 20), "b.mp4": (30, 20, 25), "c.mp4": (25, 35, 20)}
    for seed, (name, seconds) in enumerate(lengths.items()):
        write_video(tmp_path / "cases" / name, frames_of(in_order(*seconds), seed), fps=1)
    # These descriptions miss the green phase, and take it for the red one.
    prompts = {"red": ["red and green"], "blue": ["blue"]}
    options = {"vidlpro": SlowColourModel(), "prompts": prompts, "backbone": tower}

    def accuracy_of_the_third():
        truth = np.repeat(COLOURS, lengths["c.mp4"])
        rows = csv.DictReader(tab.download("table (CSV)").splitlines())
        shown = [
            r["label"] for r in rows for _ in range(int(float(r["start"])), int(float(r["end"])))
        ]
        return np.mean(truth == shown)

    with serve([tmp_path / "cases"], **options) as viewer, visit(viewer) as tab:
        tab.choose("c.mp4")
        tab.expect_ribbon(("red", 60), ("blue", 80))
        before = accuracy_of_the_third()
        tab.add_phase("green")
        for name in ("a.mp4", "b.mp4"):
            red, green, blue = np.cumsum(lengths[name]).tolist()
            expect(tab["#fit"]).to_be_disabled()
            tab.choose(name)
            tab.expect_ribbon(("red", green), ("blue", blue))
            tab.go_to(red)
            tab.press("Shift+Digit3", "r")
        tab.choose("c.mp4")
        tab.click("Fit a model to 2 cases")
        expect(tab["#fit-result table"]).to_be_visible()
        result = viewer.get("/api/state")["fit"]["result"]
        for row, scores in ((1, result), (2, result["control"])):
            figures = [f"{scores['accuracy']:.0%}", f"{scores['f1']:.2f}"]
            expect(tab["#fit-result tr"].nth(row).locator("td")).to_have_text(figures)

        expect(tab["#fit-result .problem"]).to_have_count(0)
        expect(tab["#phase-note"]).to_contain_text("Confidence")
        expect(tab["#downloads"]).to_be_visible()
        assert before < 0.6 < 0.9 < accuracy_of_the_third()
        tab.choose("a.mp4")
        tab.expect_ribbon(("red", 20), ("green", 50), ("blue", 70))
