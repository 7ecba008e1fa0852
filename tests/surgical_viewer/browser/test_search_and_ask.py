"""Results belong to the case and the frame that they were asked of."""

import pytest
from playwright.sync_api import expect

from tests.support.numbered_videos import number_of, write_video
from tests.support.viewer import FakePitVqa, SlowColourModel
from tests.support.viewer_tab import MARKUP

pytestmark = pytest.mark.integration
COLOUR = "Which colour is this?"


def release_and_deliver(tab, gate, route):
    with tab.page.expect_response(f"**/api/{route}") as reply:
        gate.release()
    assert reply.value.ok
    tab.after_a_poll()


def test_searching_this_case_and_all_cases(serve, visit):
    with serve(vidlpro=SlowColourModel()) as viewer, visit(viewer) as tab:
        expect(tab.page.get_by_role("tab")).to_have_text(["Phases", "Model", "Search", "Keys"])
        tab.search(f"green {MARKUP}")
        expect(tab["#search-note"]).to_contain_text(f"Nearest to “green {MARKUP}”")
        tab["#moments button"].first.click()
        expect(tab["#phase"]).to_have_value("green")
        expect(tab["#clock"]).to_have_text(tab["#moments b"].first.inner_text())

        tab.page.get_by_label("All cases").check()
        tab.search("red")
        expect(tab["#search-note"]).to_contain_text("not searched: 1 case")
        tab.click("Read all")
        expect(tab.case("b.mp4")).to_contain_text("Not reviewed")
        tab.search("red")
        expect(tab["#search-note"]).to_contain_text("in 2 cases")
        tab["#moments button"].filter(has_text="b.mp4").first.click()
        expect(tab["#case-title"]).to_have_text("b.mp4")
        expect(tab["#phase"]).to_have_value("red")  # b.mp4 starts blue.
        expect(tab["#moments"]).to_contain_text("a.mp4")


def test_a_phase_model_finds_moments_like_this_one(serve, visit, phase_model, operations):
    videos = [operations / "a.mp4", operations / "b.mp4"]
    with serve(videos, vidlpro=phase_model) as viewer, visit(viewer) as tab:
        tab.click("Read all")
        expect(tab[".case .status"]).to_have_text(["Not reviewed"] * 2)
        tab.go_to(25)  # Green here, and red in b.mp4.
        tab.show("Search")
        expect(tab["#search-text"]).to_be_hidden()
        tab.page.get_by_label("All cases").check()
        tab.click("Find moments like this one")
        expect(tab["#search-note"]).to_contain_text("picture at 00:25 in 1 other case")
        expect(tab["#moments"]).not_to_contain_text("a.mp4")
        tab["#moments button"].first.click()
        expect(tab["#case-title"]).to_have_text("b.mp4")
        expect(tab["#phase"]).to_have_value("green")


def test_a_search_of_one_case_never_shows_under_another(serve, visit):
    model = SlowColourModel()
    with serve(vidlpro=model) as viewer, visit(viewer) as tab:
        tab.click("Read all")
        expect(tab[".case .status"]).to_have_text(["Not reviewed"] * 2)
        model.texts.hold()
        tab.search("green")
        model.texts.wait_until_blocked()
        tab.choose("b.mp4")
        release_and_deliver(tab, model.texts, "search")
        expect(tab["#moments button"]).to_have_count(0)
        expect(tab["#search-note"]).to_be_hidden()

        tab.search("red")
        expect(tab["#moments .name"].first).to_have_text("b.mp4")
        tab.choose("a.mp4")
        expect(tab["#moments button"]).to_have_count(0)


def test_an_answer_stands_out_only_beside_its_own_frame(serve, visit):
    model = FakePitVqa()
    with serve(pitvqa=model) as viewer, visit(viewer) as tab:
        expect(tab.page.get_by_role("tab")).to_have_text(["Phases", "Ask", "Keys"])
        tab.expect_picture()
        tab.go_to(10)
        tab.ask(COLOUR)
        expect(tab[".verdict"]).to_have_text(["red"])
        tab.go_to(30)
        expect(tab[".verdict"]).to_have_count(0)
        expect(tab[".earlier"]).to_have_text([f"At 00:10: {COLOUR}red"])

        model.gate.hold()
        tab.ask(COLOUR)
        model.gate.wait_until_blocked()
        tab.go_to(60)
        model.gate.release()
        expect(tab[".earlier"].first).to_have_text(f"At 00:30: {COLOUR}green")
        expect(tab[".verdict"]).to_have_count(0)
        tab[".earlier"].first.click()
        tab.expect_time(30)
        expect(tab[".verdict"]).to_have_text(["green"])

        model.gate.hold()
        tab.ask(COLOUR)
        model.gate.wait_until_blocked()
        tab.choose("b.mp4")
        release_and_deliver(tab, model.gate, "ask")
        expect(tab[".answer, .earlier"]).to_have_count(0)
        tab.choose("a.mp4")
        kept = [f"At 00:30: {COLOUR}green", f"At 00:10: {COLOUR}red"]
        expect(tab[".earlier"]).to_have_text(kept)
        tab.page.reload()
        expect(tab[".earlier"]).to_have_text(kept)


def test_a_question_is_about_exactly_the_frame_on_the_screen(serve, visit, tmp_path):
    video, model = write_video(tmp_path / "numbered.mp4", 1500, fps=25), FakePitVqa()
    with serve([video], pitvqa=model) as viewer, visit(viewer) as tab:
        tab.expect_picture()
        tab["#question"].fill(COLOUR)
        tab.click("Play")
        expect(tab["#clock"]).not_to_have_text("00:00")
        for _ in range(2):
            tab.click("Ask about this frame")
            expect(tab[".answer"]).to_be_visible()
            expect(tab["#play"]).to_have_text("Play")
            screen = tab.pixels("#video")
            margin = (screen.shape[1] - screen.shape[0] * 3 // 2) // 2
            assert number_of(screen[:, margin:-margin]) == number_of(model.frames[-1])
            tab.press(".")
            expect(tab[".answer"]).to_have_count(0)
        first, second = map(number_of, model.frames)
        assert second == first + 1


def test_referrals_give_their_reason_and_suggestions_leave_typed_text_alone(serve, visit):
    with serve(pitvqa=FakePitVqa()) as viewer, visit(viewer, refusals=[400]) as tab:
        tab.expect_picture()
        tab["#question"].fill("Half a quest")
        tab["#suggested summary"].click()
        tab["#questions button"].first.focus()
        tab.press("Tab")
        with tab.page.expect_response("**/api/ask") as uncertain:
            tab.click("Is it safe?")
        expect(tab[".verdict"]).to_have_text("Refer to a clinician")
        expect(tab[".reason"]).to_have_text(uncertain.value.json()["explanation"])
        expect(tab["#question"]).to_have_value("Half a quest")

        tab.ask(MARKUP)
        expect(tab[".answer"].first).to_contain_text(f"At 00:00: {MARKUP}")
        expect(tab[".reason"].first).to_contain_text("has not learnt")
        tab.ask("")
        expect(tab["#ask-note.problem"]).to_contain_text("question")


def test_a_model_of_clips_is_asked_about_the_seconds_around_the_frame(serve, visit):
    model = FakePitVqa()
    model.clip_seconds = 4.0
    with serve(pitvqa=model) as viewer, visit(viewer) as tab:
        tab.expect_picture()
        tab.go_to(30)
        tab.ask("What colour is this?")
        expect(tab[".answer"]).to_contain_text("From 00:28 to 00:32: What colour is this?")
        expect(tab[".answer"]).to_contain_text(f"Read as: {COLOUR}greenConfidence 90%")
        assert model.frames[-1].seconds == 4

        tab.go_to(0)
        tab["#clip-seconds"].fill("6")
        tab.ask(COLOUR)
        expect(tab[".answer"]).to_contain_text(f"From 00:00 to 00:06: {COLOUR}red")
        tab["#about-clip"].uncheck()
        tab.ask(COLOUR)
        expect(tab[".answer"].first).to_contain_text(f"At 00:00: {COLOUR}red")
