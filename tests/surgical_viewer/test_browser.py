"""The real command, driven by headless Chromium.

VIEWER_SCREENSHOTS names a folder for pictures of each step.
"""

import contextlib
import csv
import http.client
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

import pitvqa_jax
import vidlpro_jax
from input_pipeline import synthetic
from surgical_jax.files import read_json, write_json
from surgical_jax.media.video import read_frames
from surgical_jax.tables.quantities import clock_time
from tests.support import towers
from tests.support.labelled_operations import in_order, write_labelled_operations
from tests.support.runs import ROOT
from vidlpro_jax.phases.fitting.fit import fit

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not on the PATH")
expect.set_options(timeout=60_000)
MARKUP = "<img src=x onerror=document.title=1><script>document.title=2</script>${7*6}{{x}}"
QUESTION = "Which phase is this?"
LEARNT = [QUESTION, "How many instruments are there?"]


@pytest.fixture(scope="module")
def folder(tiny_run, tmp_path_factory):
    """A video, and two models. PitVQA++ refers the more uncertain of two learnt questions."""
    folder = tmp_path_factory.mktemp("viewer")
    video = synthetic.write_operation(folder, fps=1)
    for model in ("vidlpro", "pitvqa"):
        shutil.copytree(tiny_run(model)[1] / "model", folder / model)
    replies = pitvqa_jax.load(folder / "pitvqa").ask(frame_at(video, 10), LEARNT)
    config = read_json(folder / "pitvqa" / "config.json")
    config["referral"]["threshold"] = sum(reply.entropy for reply in replies) / 2
    config["familiar"]["pictures"] = {}  # A few steps of training tell no pictures apart.
    write_json(folder / "pitvqa" / "config.json", config)
    (folder / "uploads").mkdir()
    return folder


def frame_at(video, second):
    return next(read_frames(video, [1000 * second]))


@contextlib.contextmanager
def viewer(folder, *arguments):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    settings = {"XDG_CACHE_HOME": folder, "TMPDIR": folder / "uploads", "PYTHONPATH": ROOT}
    settings |= {"GRADIO_ALLOWED_PATHS": folder}  # Which the viewer must ignore.
    command = [sys.executable, "-m", "surgical_viewer", f"--port={port}", "--no_browser"]
    with subprocess.Popen(
        [*command, "--max_upload_mb=2", *arguments],
        cwd=folder,
        env=os.environ | {name: str(value) for name, value in settings.items()},
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            assert any(f"http://127.0.0.1:{port}" in line for line in process.stderr)
            yield port
        finally:
            process.send_signal(signal.SIGINT)
            log = process.communicate(timeout=60)[1]
    assert (process.returncode, "Traceback" in log) == (0, False), log
    assert not list((folder / "uploads").glob("surgical-viewer-*"))


@contextlib.contextmanager
def opened(port):
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    quiet += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=quiet)
        page, asked = browser.new_page(viewport={"width": 1366, "height": 768}), []
        page.on("request", lambda request: asked.append(request.url))
        page.goto(f"http://127.0.0.1:{port}")
        yield page
        assert page.title() == "Surgical viewer"
        assert all(url.startswith((f"http://127.0.0.1:{port}/", "data:", "blob:")) for url in asked)


def picture(page, name):
    if folder := os.environ.get("VIEWER_SCREENSHOTS"):
        page.screenshot(path=Path(folder) / f"{name}.png")


def upload(page, path):
    page.locator("#upload input[type=file]").set_input_files(path)


def ribbon_titles(timeline):
    return [
        f"{each.label}, {clock_time(1000 * int(each.start))} to {clock_time(1000 * int(each.end))}"
        for each in timeline.segments
    ]


def shown_titles(page):
    return page.locator(".ribbon span").evaluate_all("spans => spans.map(span => span.title)")


def test_opening_editing_searching_and_asking(folder):
    video, vidlpro = folder / "operation.mp4", vidlpro_jax.load(folder / "vidlpro")
    models = "--vidlpro=vidlpro", "--pitvqa=pitvqa", "--prompts=prompts.csv"
    with viewer(folder, *models) as port, opened(port) as page:
        expect(page.locator("#header")).to_contain_text("For research only")
        upload(page, video)
        expect(page.locator(".ribbon")).to_be_visible()
        timeline = vidlpro.phases(video, folder / "prompts.csv", cache=False)
        assert shown_titles(page) == ribbon_titles(timeline)
        picture(page, "opened")

        box, seconds = page.locator(".ribbon").bounding_box(), timeline.edges[-1]
        page.mouse.click(box["x"] + box["width"] * 50.5 / seconds, box["y"] + 10)
        expect(page.locator("#clock")).to_have_text("00:50")

        page.get_by_label("Phase descriptions").fill(f"=1+1: the knife\n{MARKUP}: closure")
        expect(page.locator(".legend")).to_contain_text(MARKUP)
        edited = vidlpro.phases(video, {"=1+1": "the knife", MARKUP: "closure"}, cache=False)
        assert shown_titles(page) == ribbon_titles(edited)
        page.get_by_label("Phase descriptions").fill("=1+1")
        expect(page.locator(".legend")).not_to_contain_text(MARKUP)
        with page.expect_download() as download:
            page.get_by_role("link", name="table (CSV)").click()
        (row,) = csv.DictReader(download.value.path().read_text().splitlines())
        assert (row["label"], float(row["end"])) == ("'=1+1", seconds)

        page.get_by_role("tab", name="Search").click()
        page.get_by_label("What are you looking for?").fill("the knife")
        page.get_by_role("button", name="Find it").click()
        moments = vidlpro.search(video, "the knife", 6, cache=False)
        clocks = [clock_time(1000 * int(moment.time)) for moment in moments]
        expect(page.locator(".moments button")).to_contain_text(clocks)
        page.locator(".moments button").nth(1).click()
        expect(page.locator("#clock")).to_have_text(clocks[1])
        picture(page, "search")

        page.locator("#time input[type=number]").fill("10")
        expect(page.locator("#clock")).to_have_text("00:10")
        page.get_by_role("tab", name="Ask").click()
        replies = pitvqa_jax.load(folder / "pitvqa").ask(frame_at(video, 10), [*LEARNT, MARKUP])
        assert {reply.referred for reply in replies} == {True, False}
        assert {reply.reason for reply in replies} == {None, "uncertain", "unfamiliar_question"}
        for reply in replies:
            page.get_by_label("Your question about this frame").fill(reply.question)
            page.get_by_role("button", name="Ask about this frame").click()
            expect(page.locator(".answer")).to_contain_text(f"At 00:10: {reply.question}")
            expect(page.locator("#reply")).to_have_text(reply.answer)
            card = page.locator(".answer").inner_text()
            assert ("Refer to a clinician" in card) == reply.referred
            assert ("is unsure" in card) == (reply.reason == "uncertain")
            assert ("has not learnt" in card) == (reply.reason == "unfamiliar_question")
            shown = float(re.search(r"Uncertainty ([\d.]+)", card)[1])
            assert shown == pytest.approx(reply.entropy, abs=0.001)
            picture(page, f"referred-{reply.reason}")
        page.get_by_label("Your question about this frame").fill("why " * 500)
        page.get_by_role("button", name="Ask about this frame").click()
        expect(page.locator("#answer")).to_contain_text("too long")


@pytest.mark.integration
def test_a_phase_model_draws_its_phases_and_instruments(tmp_path):
    (tmp_path / "uploads").mkdir()
    towers.dinov2().save_pretrained(tmp_path / "tower")
    operations = {"a": in_order(20, 30, 15), "b": in_order(30, 20, 20)}
    records = write_labelled_operations(tmp_path, operations)
    fit(records, tmp_path / "model", tmp_path / "tower", cache=False)
    model = vidlpro_jax.load(tmp_path / "model")
    with viewer(tmp_path, "--vidlpro=model", "a.mp4") as port, opened(port) as page:
        expect(page.locator(".presence")).to_have_text(["probe"])
        expect(page.get_by_role("tab")).to_have_text(["Phases"])
        assert shown_titles(page) == ribbon_titles(model.phases(tmp_path / "a.mp4", cache=False))
        picture(page, "phase-model")
        page.get_by_label("Causal").check()
        expect(page.locator("#ribbon")).to_contain_text("only the past")
        causal = model.phases(tmp_path / "a.mp4", causal=True, cache=False)
        assert shown_titles(page) == ribbon_titles(causal)
        with page.expect_download() as download:
            page.get_by_role("link", name="instruments (CSV)").click()
        assert len(download.value.path().read_text().splitlines()) == 1 + 65


def status(port, path, method="GET", body=None, **headers):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request(method, path, body, {k.replace("_", "-"): v for k, v in headers.items()})
        return connection.getresponse().status


def test_one_model_bad_files_and_what_is_not_served(folder):
    (folder / "broken.mp4").write_bytes(b"not a video")
    (folder / "large.mp4").write_bytes(bytes(3_000_000))
    with viewer(folder, "--pitvqa=pitvqa", "operation.mp4") as port, opened(port) as page:
        expect(page.locator("#clock")).to_have_text("00:00")
        expect(page.get_by_role("tab")).to_have_text(["Ask"])
        page.get_by_role("button", name="Forward 10 s").click()
        expect(page.locator("#clock")).to_have_text("00:10")
        page.get_by_role("button", name="Play").click()
        expect(page.locator("#clock")).not_to_have_text("00:10")
        page.get_by_role("button", name="Pause").click()
        upload(page, folder / "large.mp4")
        expect(page.get_by_text("exceed the maximum allowed size").first).to_be_visible()
        picture(page, "too-large")
        upload(page, folder / "broken.mp4")
        expect(page.locator("#screen")).to_contain_text("broken.mp4 is damaged or not a video")
        picture(page, "mistakes")

        assert status(port, "/") == 200
        assert status(port, "/", Host="elsewhere.invalid") == 400
        assert status(port, f"/gradio_api/file={folder / 'prompts.csv'}") == 403
        form = b'--b\r\nContent-Disposition: form-data; name="files"; filename="a.mp4"\r\n\r\n'
        form += bytes(2_200_000) + b"\r\n--b--\r\n"
        kind = "multipart/form-data; boundary=b"
        assert status(port, "/gradio_api/upload", "POST", form, Content_Type=kind) == 413
