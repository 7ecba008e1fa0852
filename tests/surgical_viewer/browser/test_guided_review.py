"""A guided review by keyboard, in which the test answers with the true phase."""

import contextlib
import csv
import re

import numpy as np
import pytest
from playwright.sync_api import expect

from input_pipeline.prepare.clips import prepare_clips
from tests.support.colour_model import COLOURS
from tests.support.labelled_operations import frames_of, in_order
from tests.support.numbered_videos import write_video
from tests.support.viewer import SlowColourModel
from tests.support.viewer_tab import MARKUP, clock, drafted_labels, reviewed_labels

pytestmark = pytest.mark.integration
ENDS = (20, 50, 80)  # Of the phases of a.mp4.
NEXT_SEEK = "video => new Promise(done => video.onseeking = () => done(video.currentTime))"


def review_of(viewer, name):
    return viewer.get(f"{viewer.url(name)}/review")


def expect_answers(tab, count):
    expect(tab["#guide-accuracy"]).to_contain_text(f"right, {count} answer")
    expect(tab["#saved"]).to_have_text("Saved" if count else "")


def question(tab, viewer, name="a.mp4"):
    time = review_of(viewer, name)["outcome"]["question"]
    expect(tab["#guide-question"]).to_have_text(f"Which phase is this, at {clock(time)}?")
    return time


def answer_truly(tab, viewer, name="a.mp4", ends=ENDS):
    """Gives the accuracy that the page then expects, in percent."""
    time = question(tab, viewer, name)
    with tab.page.expect_response(lambda reply: reply.request.method == "PATCH"):
        tab.press(str(np.searchsorted(ends, time, "right") + 1))
    tab.expect_saved()
    return int(re.match(r"\d+", tab["#guide-accuracy"].inner_text())[0])


def expect_reviewed(tab, folder, name, ends):
    expect(tab.case(name)).to_contain_text("✓ Reviewed")
    labels, _, found = zip(*reviewed_labels(folder, name), strict=True)
    assert labels == tuple(COLOURS) and found == pytest.approx(ends, abs=2)


def guided_cells(folder):
    rows = csv.DictReader((folder / "labels.csv").read_text().splitlines())
    return {row["guided_answers"] for row in rows}


def test_with_no_model_a_review_outlasts_a_restart_and_becomes_labels(serve, visit, tmp_path):
    labels, gone = tmp_path / "labels", ["net::", 403]
    with contextlib.ExitStack() as first_run:
        viewer = first_run.enter_context(serve())
        with visit(viewer, gone) as tab:
            tab.expect_ribbon((None, 80))
            tab.press("g")
            expect(tab["#guide-question"]).to_contain_text("two or more phases")
            for name in COLOURS:
                tab.add_phase(name)
            expect(tab["#guide-basis"]).to_contain_text("the order of the phases")
            tab.press("g", "g")  # It has started with two of them.
            time = question(tab, viewer)
            for _ in range(2):  # It loops.
                assert tab["#video"].evaluate(NEXT_SEEK) == pytest.approx(time, abs=0.01)
            early = [answer_truly(tab, viewer) for _ in range(3)][-1]

            time = question(tab, viewer)
            first_run.close()
            tab.press(str(np.searchsorted(ENDS, time, "right") + 1))
            expect(tab["#saved"]).to_have_text("Not saved")
            with serve(port=viewer.port) as viewer, visit(viewer):
                expect_answers(tab, 4)
                ribbon, time = tab.bars(), question(tab, viewer)

    with serve() as viewer, visit(viewer) as tab:
        expect(tab["#start-guide"]).to_have_text("Resume the review (4 answers)")
        tab.press("g")
        assert (question(tab, viewer), tab.bars()) == (time, ribbon)
        assert early < 97
        while answer_truly(tab, viewer) < 98:
            pass
        count = len(review_of(viewer, "a.mp4")["answers"])
        tab.press("r")
        expect(tab["#case-title"]).to_have_text("b.mp4")
        expect_answers(tab, 0)
        expect_reviewed(tab, labels, "a.mp4", ENDS)
        with tab.asked("After 0 answers", agree=False):
            tab.press("r")
        expect(tab["#case-title"]).to_have_text("b.mp4")
    assert count <= 20 and guided_cells(labels) == {str(count)}
    assert not prepare_clips(labels, tmp_path / "records", workers=1).skipped


def test_with_a_phase_model_it_resumes_and_the_most_doubtful_case_is_next(
    serve, visit, phase_model, tmp_path
):
    lengths = {"a.mp4": (25, 25, 20), "b.mp4": (22, 28, 20)}
    for seed, (name, seconds) in enumerate(lengths.items(), 5):
        write_video(tmp_path / "cases" / name, frames_of(in_order(*seconds), seed), fps=1)
    noise = np.random.default_rng(0).integers(256, size=(30, 32, 48, 3), dtype=np.uint8)
    write_video(tmp_path / "cases/noise.mp4", noise, fps=1)
    ends = (20, 50, 70)  # The user's second phase begins before the picture changes.

    with serve([tmp_path / "cases"], vidlpro=phase_model) as viewer, visit(viewer) as tab:
        tab.press("g")
        for _ in range(2):
            expect(tab["#guide-progress"]).to_be_visible()
            answer_truly(tab, viewer, ends=ends)
        expect(tab["#guide-basis"]).to_have_text("")
        tab.go_to(20)
        tab.press("b")
        expect(tab["#given"]).to_contain_text("00:20 red → green")
        tab.expect_saved()
        ribbon, count = tab.bars(), len(review_of(viewer, "a.mp4")["answers"])
        tab.page.reload()
        expect_answers(tab, count)

    with serve([tmp_path / "cases"], vidlpro=phase_model) as viewer, visit(viewer) as tab:
        for name in ("b.mp4", "noise.mp4"):
            viewer.read(name)
        tab.press("g")
        expect_answers(tab, count)
        assert tab.bars() == ribbon
        while answer_truly(tab, viewer, ends=ends) < 98:
            pass
        tab.after_a_poll()
        tab.press("r")
        expect_reviewed(tab, tmp_path / "labels", "a.mp4", ends)

        expect(tab["#case-title"]).to_have_text("noise.mp4")
        expect(tab["#guide-basis"]).to_contain_text("does not know this footage")
        answer_truly(tab, viewer, "noise.mp4", (10, 20, 30))
        expect(tab["#phase-note"]).to_contain_text("Unlike the footage")
        expect(tab["#alerts"]).to_contain_text("has no phase")
        tab.click("Dismiss")
        expect(tab["#alerts"]).to_have_text("")


def test_answers_are_changed_taken_back_doubted_and_dragged(serve, visit):
    def given():
        tab.expect_saved()
        return [(x["time"], x["label"]) for x in review_of(viewer, "a.mp4")["answers"]]

    with serve(vidlpro=SlowColourModel()) as viewer, visit(viewer) as tab:
        tab.expect_ribbon(("red", 20), ("green", 50), ("blue", 80))
        viewer.post("/api/phases/rename", {"old": "blue", "new": MARKUP})
        tab.expect_phases("red", "green", MARKUP)
        tab.press("g")
        first = question(tab, viewer)
        tab.press("u")
        assert given() == [(first, None)] and 0 < abs(question(tab, viewer) - first) < 2
        tab.press("Control+z")
        expect_answers(tab, 0)
        assert question(tab, viewer) == first

        for time, key in ((60, "3"), (70, "3"), (65, "2")):
            tab.press("k")
            tab.go_to(time)
            tab.press(key)
            tab.expect_saved()
        tab.click("01:05 green")
        expect(tab["#guide-note"]).to_contain_text("You said “green”")
        tab.press("1")
        assert given() == [(60, MARKUP), (70, MARKUP), (65, "red")]
        tab.click(f"Take back 01:00 {MARKUP}")
        assert given() == [(70, MARKUP), (65, "red")]
        tab.press("Control+z")
        expect_answers(tab, 3)
        while question(tab, viewer) != 65:
            answer_truly(tab, viewer)
        expect(tab["#guide-note"]).to_contain_text("Asked again. You said “red”")
        answer_truly(tab, viewer)

        for end in (30, 12):  # The second takes the place of the first.
            start = review_of(viewer, "a.mp4")["outcome"]["segments"][0]["end"]
            tab.drag(start / 80, (end + 0.5) / 80)
            tab.expect_saved()
            review = review_of(viewer, "a.mp4")
            [placed] = (each["time"] for each in review["answers"] if each["before"])
            assert review["outcome"]["segments"][0]["end"] == placed
            assert tab.bars()[0] == f"red, 00:00 to {clock(end)}"
        tab.press("s")
        expect(tab["#phase-note"]).to_contain_text("takes only answers")


def test_starting_finishing_and_discarding_destroy_nothing(serve, visit, tmp_path):
    labels, own = tmp_path / "labels", [("red", 0, 7), ("blue", 7, 80)]
    with serve(vidlpro=SlowColourModel()) as viewer:
        viewer.correct("a.mp4", [(start, end, label) for label, start, end in own])
        with visit(viewer) as tab:
            tab.expect_ribbon(("red", 7), ("blue", 80))
            tab.press("g")
            for _ in range(2):
                answer_truly(tab, viewer)
            with tab.asked("Discard every answer"):
                tab.click("Discard them")
            expect_answers(tab, 0)
            assert len(list(labels.glob("answers/*.bak"))) == 1
            tab.page.reload()
            expect_answers(tab, 0)
            tab.press("Control+z")
            expect_answers(tab, 2)

            with tab.asked("replaces your corrections", agree=False):
                tab.press("r")
            tab.add_phase("closing")
            with tab.asked("has no “closing”", agree=False):
                tab.press("k", "End", "3")
                tab.expect_saved()
                tab.press("r")
            tab.press("Control+z")
            expect_answers(tab, 2)
            tab.press("g")
            tab.expect_ribbon(("red", 7), ("blue", 80))
            assert drafted_labels(labels, "a.mp4") == own
            tab.press("g")
            expect_answers(tab, 2)
            with tab.asked("replaces your corrections"):
                tab.press("r")
            expect(tab.case("a.mp4")).to_contain_text("✓ Reviewed")
            [kept] = labels.glob("replaced/*")
            assert "0,7,red" in kept.read_text()

            tab.choose("a.mp4")
            tab.expect_saved()
            tab.press("3")
            tab.expect_saved()
            assert guided_cells(labels) == {"2"}
            tab.press("Control+z", "Control+z")
            tab.expect_ribbon(("red", 7), ("blue", 80))
            tab.expect_saved()
            assert viewer.case("a.mp4")["corrections"]["guided"] is None
            assert drafted_labels(labels, "a.mp4") == own
