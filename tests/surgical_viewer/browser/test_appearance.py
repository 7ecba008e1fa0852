"""The page can be read, in light and dark, and fits a laptop's screen."""

import itertools

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.support.viewer import FakePitVqa, SlowColourModel

pytestmark = pytest.mark.integration
# Each visible text with its colour, and the backgrounds from its own outwards.
TEXTS = """() => {
    const numbers = (colour) => [...colour.match(/[\\d.]+/g).map(Number), 1].slice(0, 4);
    return [...document.body.querySelectorAll("*")].flatMap((element) => {
        const own = [...element.childNodes].filter((node) => node.nodeType === Node.TEXT_NODE);
        const isBox = element.matches("textarea, select, [placeholder]");
        const text = isBox ? element.id : own.map((node) => node.data).join("").trim();
        if (!text || !element.checkVisibility({visibilityProperty: true})) return [];
        const styles = [];
        for (let at = element; at; at = at.parentElement) styles.push(getComputedStyle(at));
        const opacity = styles.reduce((product, style) => product * style.opacity, 1);
        const behind = styles.map((style) => numbers(style.backgroundColor));
        const inks = [styles[0]];
        if (element.placeholder) inks.push(getComputedStyle(element, "::placeholder"));
        return inks.map(({color}) => ({text, ink: numbers(color), opacity, behind}));
    });
}"""


def luminance(colour):
    """As WCAG 2 defines it."""
    levels = np.array(colour[:3]) / 255
    linear = np.where(levels <= 0.04045, levels / 12.92, ((levels + 0.055) / 1.055) ** 2.4)
    return linear @ [0.2126, 0.7152, 0.0722]


def contrast(text):
    background = next(colour for colour in text["behind"] if colour[3] > 0)
    assert (text["ink"][3], background[3], text["opacity"]) == (1, 1, 1), text["text"]
    darker, lighter = sorted([luminance(text["ink"]), luminance(background)])
    return (lighter + 0.05) / (darker + 0.05)


def test_all_text_has_a_contrast_of_4_5_in_light_and_dark(serve, visit):
    model, contrasts, backgrounds = SlowColourModel(), {}, set()
    model.synthetic = True

    def measure():
        for scheme in ("light", "dark"):
            tab.page.emulate_media(color_scheme=scheme)
            for text in tab.page.evaluate(TEXTS):
                key = scheme, text["text"]
                contrasts[key] = min(contrast(text), contrasts.get(key, 21))
                backgrounds.add(tuple(text["behind"][-2]))

    prompts = ["red", "green", "blue", *"defg"]  # One in each colour of the palette.
    options = {"vidlpro": model, "pitvqa": FakePitVqa(), "prompts": prompts}
    with serve(**options) as viewer, visit(viewer, refusals=[400, 507]) as tab:
        tab.expect_ribbon(("red", 20), ("green", 50), ("blue", 80))
        expect(tab["#synthetic"]).to_be_visible()
        measure()
        tab.press("u")
        expect(tab.case("a.mp4")).to_contain_text("Corrected")
        measure()
        with tab.asked("no label"):
            tab.press("r", "Shift+n")
        expect(tab.case("a.mp4")).to_contain_text("Reviewed")
        tab.click("Rename, merge or reorder")
        measure()
        tab.search("red")
        tab["#moments button"].first.hover()
        measure()
        for count, question in enumerate(("Which colour is this?", "Is it safe?"), 1):
            tab.ask(question)
            expect(tab[".answer"]).to_have_count(count)
        tab.point_at(0.5)
        measure()
        tab.go_to(60)
        tab.ask("")
        expect(tab["#ask-note.problem"]).to_be_visible()
        tab["#suggested summary"].click()
        measure()
        full = {"status": 507, "json": {"error": "The disk is full."}}
        tab.page.route("**/corrections", lambda route: route.fulfill(**full))
        tab.press("1")
        expect(tab["#alerts"]).to_contain_text("The disk is full.")
        for panel in ("Model", "Keys"):
            tab.show(panel)
            measure()
    assert len(backgrounds) == 2
    assert {("dark", "Refer to a clinician"), ("light", "Not saved")} <= set(contrasts)
    assert {key: ratio for key, ratio in contrasts.items() if ratio < 4.5} == {}


def test_phases_differ_without_colour(serve, visit):
    with serve(vidlpro=SlowColourModel(), prompts=list("abcdefgh")) as viewer, visit(viewer) as tab:
        expect(tab[".swatch"]).to_have_text(list("12345678"))
        patterns = []
        for number in range(8):
            grey = tab.pixels(f".swatch >> nth={number}")[3:17, 22:36].mean(axis=2)
            patterns.append(np.abs(grey - np.median(grey)) > 10)
    assert all(np.mean(a != b) > 0.1 for a, b in itertools.combinations(patterns, 2))


def test_nothing_important_is_below_the_fold(serve, visit):
    with serve(vidlpro=SlowColourModel(), pitvqa=FakePitVqa()) as viewer, visit(viewer) as tab:
        tab.expect_ribbon(("red", 20), ("green", 50), ("blue", 80))
        # The second is what a browser's own bars leave of that screen.
        for height, video_height in ((768, 430), (640, 300)):
            tab.page.set_viewport_size({"width": 1366, "height": height})
            for part in ("notice", "video", "transport", "reviewed", "timeline", "fit", "tabs"):
                expect(tab[f"#{part}"]).to_be_in_viewport(ratio=0.99)
            assert tab["html"].evaluate("page => [page.scrollWidth, page.scrollHeight]") == [
                1366,
                height,
            ]
            assert tab["#video"].bounding_box()["height"] >= video_height
