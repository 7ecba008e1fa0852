"""A browser tab on the viewer, with what a user does there and sees."""

import contextlib
import csv
import io
import time

import numpy as np
from PIL import Image
from playwright.sync_api import expect

from surgical_jax.storage.files import read_json
from surgical_jax.tables.quantities import clock_time
from tests.support.viewer import PATIENCE_SECONDS

MARKUP = "<img src=x onerror=document.title=1><b>${7*6}{{x}}&amp;"


def clock(seconds):
    return clock_time(1000 * int(seconds))


def stretches(*phases):
    """(label, start, end) from (label, end) pairs."""
    starts = [0, *(end for _, end in phases)]
    return [(label, start, end) for start, (label, end) in zip(starts, phases, strict=False)]


def drafted_labels(folder, video):
    """(label, start, end) as last saved, whether or not the case is reviewed."""
    drafts = map(read_json, (folder / "drafts").glob(f"{video}-*.json"))
    return [(label, start, end) for draft in drafts for start, end, label in draft["segments"]]


def reviewed_labels(folder, video):
    """(label, start, end) as the label table has them."""
    with (folder / "labels.csv").open(encoding="utf-8-sig", newline="") as table:
        rows = [row for row in csv.DictReader(table) if row["video"].endswith(video)]
    return [(row["label"], float(row["start"]), float(row["end"])) for row in rows]


class Tab:
    def __init__(self, page):
        self.page = page

    def __getitem__(self, selector):
        return self.page.locator(selector)

    def click(self, name):
        self.page.get_by_role("button", name=name, exact=True).click()

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def type_at_once(self, *keys, **modifiers):
        """Each is what a key types and its place, as on any keyboard. No timer fires between."""
        events = [{"key": key, "code": code, **modifiers} for key, code in keys]
        self.page.evaluate(
            "all => all.forEach(each => dispatchEvent(new KeyboardEvent('keydown', each)))", events
        )

    @contextlib.contextmanager
    def asked(self, words, agree=True, text=None):
        """The block must lead to a question with these words."""
        questions = []

        def answer(dialog):
            questions.append(dialog.message)
            dialog.accept(text) if agree else dialog.dismiss()

        self.page.once("dialog", answer)
        yield
        self.wait_for(lambda: len(questions), 1)
        assert words in questions[0]

    def show(self, panel):
        self.page.get_by_role("tab", name=panel).click()

    def case(self, name):
        return self[".case"].filter(has=self.page.get_by_text(name, exact=True))

    def choose(self, name):
        self.case(name).click()
        expect(self["#case-title"]).to_have_text(name)

    def add_phase(self, name):
        self["#new-phase"].fill(name)
        self.press("Enter", "Escape")
        expect(self["#legend .name"].last).to_have_text(name)

    def search(self, text):
        self.show("Search")
        self["#search-text"].fill(text)
        self.click("Find it")

    def ask(self, question):
        self.show("Ask")
        self["#question"].fill(question)
        self.click("Ask about this frame")

    def download(self, link):
        with self.page.expect_download() as download:
            self.page.get_by_role("link", name=link).click()
        return download.value.path().read_text()

    def point_at(self, share, lane="#ribbon"):
        """Moves the mouse to a share of the timeline's width."""
        box = self[lane].bounding_box()
        self.page.mouse.move(box["x"] + share * box["width"], box["y"] + box["height"] / 2)

    def drag(self, start, end, lane="#ribbon", release=True):
        self.point_at(start, lane)
        self.page.mouse.down()
        self.point_at(end, lane)
        if release:
            self.page.mouse.up()

    def go_to(self, second):
        """Exactly, by the page's address."""
        self.page.evaluate(
            """time => new Promise(done => {
                const fields = new URLSearchParams(location.hash.slice(1));
                fields.set("time", time);
                fields.set("unique", performance.now());
                addEventListener("hashchange", done, {once: true});
                location.hash = fields;
            }).then(() => {})""",
            second,
        )
        self.expect_time(second)

    @contextlib.contextmanager
    def saves_held(self):
        """What the tab saves in the block reaches the server only after it."""
        held, holding = [], True
        self.page.route(
            "**/corrections", lambda save: held.append(save) if holding else save.continue_()
        )
        yield
        self.wait_for(lambda: len(held), 1)
        holding = False
        held[0].continue_()

    def pixels(self, selector):
        picture = Image.open(io.BytesIO(self[selector].screenshot()))
        return np.asarray(picture.convert("RGB")).astype(int)

    def after_a_poll(self):
        """Returns once the page has dealt with every reply that it had at the call."""
        for _ in range(2):  # The second poll starts only after the first has been drawn.
            self.page.wait_for_event("request", lambda request: "/api/state" in request.url)

    def wait_for(self, read, expected):
        give_up = time.monotonic() + PATIENCE_SECONDS
        while (found := read()) != expected and time.monotonic() < give_up:
            self.page.wait_for_timeout(50)
        assert found == expected, found

    def bars(self, lane="#ribbon"):
        lane = self[lane] if isinstance(lane, str) else lane
        return lane.locator("> *").evaluate_all("bars => bars.map(bar => bar.title)")

    def expect_ribbon(self, *phases, lane="#ribbon"):
        """`phases` are (label, end) pairs."""
        titles = [
            f"{label or 'No label'}, {clock(start)} to {clock(end)}"
            for label, start, end in stretches(*phases)
        ]
        self.wait_for(lambda: self.bars(lane), titles)

    def expect_phases(self, *names):
        expect(self["#legend .name"]).to_have_text(list(names))

    def expect_time(self, second):
        expect(self["#clock"]).to_have_text(clock(second))

    def expect_picture(self):
        expect(self["#play"]).to_be_enabled()
        expect(self["#screen.waiting"]).to_have_count(0)

    def expect_saved(self):
        expect(self["#saved"]).to_have_text("Saved")
