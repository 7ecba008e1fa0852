"""The list of cases, reading in the background, and opening files."""

import contextlib
import csv
import shutil

import pytest
from playwright.sync_api import expect

from tests.support.colour_model import write_colour_video
from tests.support.numbered_videos import write_video
from tests.support.viewer import SlowColourModel
from tests.support.viewer_tab import MARKUP

pytestmark = pytest.mark.integration
A = ("red", 20), ("green", 50), ("blue", 80)
B = ("blue", 25), ("red", 40)


def test_a_case_chosen_while_another_is_read_gets_its_own_ribbon(serve, visit):
    model = SlowColourModel()
    model.videos.hold()
    with serve(vidlpro=model) as viewer, visit(viewer) as tab:
        model.videos.wait_until_blocked()
        expect(tab.case("a.mp4")).to_contain_text("Reading")
        tab.choose("b.mp4")
        tab.expect_ribbon((None, 40))
        model.videos.release()
        tab.expect_ribbon(*B)
        tab.expect_ribbon(*A, lane=tab.case("a.mp4").locator(".ribbon"))
        tab.expect_ribbon(*B)


def test_reading_fills_the_ribbon_and_can_be_cancelled(serve, visit, tmp_path):
    video, model = tmp_path / "long.mp4", SlowColourModel()
    write_colour_video(video, ("red", 60), ("green", 340))
    model.videos.hold(after=200)
    with serve([video], vidlpro=model) as viewer, visit(viewer) as tab:
        model.videos.wait_until_blocked()
        expect(tab["#ribbon span"]).to_have_text(["1 red", "2 green", "No label"])
        expect(tab["#downloads"]).to_be_hidden()
        assert 0 < tab["#read-progress"].evaluate("bar => bar.value") < 1
        with tab.page.expect_response(lambda reply: reply.request.method == "DELETE"):
            tab.click("Cancel reading")
        model.videos.release()
        expect(tab.case("long.mp4")).to_contain_text("Not read")
        tab.after_a_poll()
        assert len(model.shapes_seen) < 400
        tab.click("Read this case")
        tab.expect_ribbon(("red", 60), ("green", 400))


def test_leaving_the_list_or_choosing_the_same_case_changes_nothing(serve, visit):
    with serve(vidlpro=SlowColourModel()) as viewer, visit(viewer) as tab:
        tab.expect_ribbon(*A)
        tab.go_to(33)
        tab.choose("a.mp4")
        tab["#cases"].focus()
        tab.press("Tab")
        tab["#case-name"].click()
        tab["h1"].click()
        tab.after_a_poll()
        tab.expect_time(33)
        tab.page.reload()
        tab.expect_time(33)

        tab["#cases"].focus()
        tab.press("ArrowDown")
        tab.expect_ribbon(*B)
        tab.press("Escape", "PageUp")
        tab.expect_ribbon(*A)


def test_two_thousand_cases_are_listed_without_being_read(serve, visit, videos, tmp_path):
    archive, model = tmp_path / "archive", SlowColourModel()
    archive.mkdir()
    for number in range(2000):
        shutil.copy(videos / "b.mp4", archive / f"case-{number:04}.mp4")
    with serve([archive], vidlpro=model) as viewer, visit(viewer) as tab:
        tab.expect_ribbon(*B)
        tab.press("r")
        expect(tab["#case-count"]).to_have_text("1 of 2,000 reviewed")
        assert tab[".case"].count() < 20
        assert len(model.shapes_seen) == 40

        tab["#cases"].evaluate("list => list.scrollTop = list.scrollHeight")
        tab.choose("case-1999.mp4")
        tab["#case-filter"].select_option("Reviewed")
        expect(tab[".case .name"]).to_have_text(["case-0000.mp4"])
        expect(tab[".case .status"]).to_have_text(["✓ Reviewed"])
        tab["#case-filter"].select_option("To review")
        tab["#case-name"].fill("CASE-000")
        expect(tab[".case .name"].first).to_have_text("case-0001.mp4")
        tab["#case-name"].fill("CASE-1234")
        expect(tab[".case .name"]).to_have_text(["case-1234.mp4"])


def test_an_opened_file_joins_the_list_under_its_own_name(serve, visit, videos, tmp_path):
    name = "opération #2 & more.mp4"
    upload = shutil.copy(videos / "b.mp4", tmp_path / name)
    with serve([videos / "a.mp4"], vidlpro=SlowColourModel()) as viewer, visit(viewer) as tab:
        tab.expect_ribbon(*A)
        with tab.page.expect_file_chooser() as chooser:
            tab.click("Open a file…")
        chooser.value.set_files(upload)
        tab.expect_ribbon(*B)
        expect(tab["#case-title"]).to_have_text(name)
        rows = list(csv.DictReader(tab.download("table (CSV)").splitlines()))
        assert [(row["video"], row["label"]) for row in rows] == [(name, "blue"), (name, "red")]

        for again in (lambda: tab.choose(name), lambda: tab["#file"].set_input_files(upload)):
            tab.choose("a.mp4")
            tab.expect_ribbon(*A)
            again()
            tab.expect_ribbon(*B)
        expect(tab[".case .name"]).to_have_text(["a.mp4", name])
        expect(tab[".problem:visible, #alerts p"]).to_have_count(0)


def test_a_file_name_shows_as_text(serve, visit, videos, tmp_path):
    name = f"{MARKUP}.mp4"
    video = shutil.copy(videos / "b.mp4", tmp_path / name)
    with serve([video], vidlpro=SlowColourModel()) as viewer, visit(viewer) as tab:
        tab.search("red")
        for place in ("#case-title", ".case .name", "#moments .name"):
            expect(tab[place].first).to_have_text(name)


def test_a_dropped_file_opens_and_a_bad_one_is_explained(serve, visit, videos, tmp_path):
    (tmp_path / "broken.mp4").write_bytes(b"not a video")
    (tmp_path / "large.mp4").write_bytes(bytes(3_000_000))
    with serve([], max_upload_mb=2) as viewer, visit(viewer, refusals=[400]) as tab:
        expect(tab["#screen"]).to_contain_text("Open a video to begin")
        expect(tab["#notice"]).to_contain_text("For research only")
        tab.press("s", "Space", "1", "n", "+", "PageDown", "Control+z")  # Nothing to act on.
        tab["#file"].set_input_files(tmp_path / "large.mp4")
        expect(tab["#upload-problem"]).to_contain_text("large.mp4 is over the limit of 2 MB")
        tab["#file"].set_input_files(tmp_path / "broken.mp4")
        expect(tab["#upload-problem"]).to_contain_text("broken.mp4 is damaged or not a video")

        tab.page.evaluate(
            """bytes => {
                const dataTransfer = new DataTransfer();
                dataTransfer.items.add(new File([new Uint8Array(bytes)], "dropped.mp4"));
                document.body.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true}));
            }""",
            list((videos / "b.mp4").read_bytes()),
        )
        tab.expect_ribbon((None, 40))
        expect(tab[".case .name"]).to_have_text(["dropped.mp4"])
        expect(tab["#upload-problem"]).to_be_hidden()


def test_a_reload_keeps_the_place(serve, visit):
    with serve(vidlpro=SlowColourModel()) as viewer, visit(viewer) as tab:
        tab.choose("b.mp4")
        tab.expect_ribbon(*B)
        tab.expect_picture()
        tab["#case-name"].fill("b")
        tab.show("Keys")
        tab.press("l", "l", "l", "+", "+")
        tab.page.reload()
        tab.expect_time(30)
        tab.wait_for(tab.bars, ["blue, 00:00 to 00:25", "red, 00:25 to 00:40"])
        expect(tab["#ruler span"].first).to_have_text("00:23")
        expect(tab["#keys-panel"]).to_be_visible()
        expect(tab[".case .name"]).to_have_text(["b.mp4"])


def test_long_names_show_where_they_differ(serve, visit, videos, tmp_path):
    name = "University_Hospital_cholecystectomy_{}_as_exported_by_the_recorder_camera{}.mp4"
    parts = [("0017", "1"), ("0017", "2"), ("0018", "1")]
    copies = [shutil.copy(videos / "b.mp4", tmp_path / name.format(*each)) for each in parts]
    # The characters that lie in their box, and before the place of its ellipsis.
    seen = """name => [...name.querySelectorAll(".fitted > *")].map(piece => {
        const right = piece.getBoundingClientRect().right, range = new Range();
        const ellipsis = piece.scrollWidth > piece.clientWidth ? 13 : -1;
        return [...piece.textContent].filter((_, at) => {
            range.setStart(piece.firstChild, at);
            range.setEnd(piece.firstChild, at + 1);
            return range.getBoundingClientRect().right <= right - ellipsis;
        }).join("");
    }).join("")"""
    with serve(copies) as viewer, visit(viewer) as tab:
        expect(tab[".case .name"]).to_have_count(3)
        shown = [each.evaluate(seen) for each in tab[".case .name"].all()]
    assert len(set(shown)) == 3 and all(len(each) < 40 for each in shown), shown


def test_a_case_with_a_missing_part_is_listed_with_the_reason(serve, visit, videos, tmp_path):
    for part in ("op7/part1", "op7/part3", "op8/part1"):
        (tmp_path / "theatre" / part).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(videos / "b.mp4", tmp_path / "theatre" / f"{part}.mp4")
    with serve([tmp_path / "theatre"], cases="folders") as viewer, visit(viewer, [422]) as tab:
        expect(tab.case("op7")).to_contain_text("Cannot be read")
        tab.choose("op7")
        expect(tab["#screen-message"]).to_contain_text("Part 2 seems to be missing")
        assert viewer.correct("op7", [(0, 5, "red")]).status == 400


def test_a_repaired_file_shows_its_picture(serve, visit, videos, tmp_path):
    (broken := tmp_path / "broken.mp4").write_bytes(b"not a video")
    with serve([broken], vidlpro=SlowColourModel()) as viewer, visit(viewer, [422]) as tab:
        expect(tab["#screen-message"]).to_contain_text("damaged or not a video")
        expect(tab.case("broken.mp4")).to_contain_text("Cannot be read")
        shutil.move(shutil.copy(videos / "b.mp4", tmp_path), broken)
        expect(tab.case("broken.mp4")).to_contain_text("Not read")
        tab.click("Read this case")
        tab.expect_ribbon(*B)
        tab.expect_picture()
        expect(tab["#screen"]).to_have_text("")


def test_converted_playback_goes_on_after_a_restart(serve, visit, tmp_path):
    video = write_video(tmp_path / "converted.mkv", 120, fps=1)
    with contextlib.ExitStack() as first_run:
        viewer = first_run.enter_context(serve([video]))
        with visit(viewer, refusals=["net::", 403]) as tab:
            tab.expect_picture()
            first_run.close()
            tab.go_to(60)
            expect(tab["#screen-message"]).to_contain_text("does not answer")
            with serve([video], port=viewer.port) as again:
                with visit(again):  # The tab that the command opens.
                    expect(tab["#screen"]).to_have_text("")
                tab.click("Play")
                expect(tab["#clock"]).not_to_have_text("01:00")
                expect(tab["#screen"]).to_have_text("")
                tab.page.reload()
                expect(tab["#case-title"]).to_have_text("converted.mkv")


def test_a_damaged_case_says_so_and_the_next_one_opens(serve, visit, videos, tmp_path):
    (tmp_path / "broken.mp4").write_bytes(b"not a video")
    sources = [tmp_path / "broken.mp4", videos / "b.mp4"]
    with serve(sources, vidlpro=SlowColourModel()) as viewer, visit(viewer, [422]) as tab:
        tab.choose("broken.mp4")
        expect(tab["#screen"]).to_contain_text("damaged or not a video")
        expect(tab.case("broken.mp4")).to_contain_text("Cannot be read")
        tab.choose("b.mp4")
        tab.expect_ribbon(*B)
        expect(tab["#screen"]).to_have_text("")
